//go:build interop

package manual

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/outfall/outfall/tests/rig"
)

// commands splits a block of shell, or takes what follows the prompts in a transcript.
func (b block) commands() (commands []string) {
	text := strings.NewReplacer("\\\n", "", "|\n", "| ").Replace(b.text)
	for line := range strings.Lines(text) {
		line, prompted := strings.CutPrefix(strings.TrimSpace(line), "$ ")
		if prompted || b.language == "sh" && line != "" && line[0] != '#' {
			commands = append(commands, line)
		}
	}
	return commands
}

// script types a block's commands, by the functions of testdata/gateway.sh.
func (b block) script() (script string) {
	for _, command := range b.commands() {
		how := "typed"
		if strings.Contains(command, "Ctrl-C") {
			how = "interrupted"
		}
		script += how + " '" + strings.ReplaceAll(command, "'", `'\''`) + "'\n"
	}
	return script
}

// onGateway runs a script in dir, in namespaces that end with it, and gives its output.
func onGateway(t *testing.T, dir, script string) string {
	t.Helper()
	testdata, err := filepath.Abs("testdata")
	rig.Must(t, err)
	cmd := exec.CommandContext(t.Context(), "unshare", "--mount", "--net", "--pid", "--kill-child", "--mount-proc",
		"bash", "-c", `. "$TESTDATA/gateway.sh"`+"\n"+script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "TESTDATA="+testdata, "AWS_EC2_METADATA_DISABLED=true", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output[max(0, len(output)-3000):])
	}
	return string(output)
}

// writeNamedFiles saves each of a page's blocks that starts with its file's name as a comment.
func writeNamedFiles(t *testing.T, p page, dir string) {
	for _, b := range p.blocks {
		if name := regexp.MustCompile(`^# ([\w-]+\.yaml)\b`).FindStringSubmatch(b.text); name != nil {
			rig.Must(t, os.WriteFile(filepath.Join(dir, name[1]), []byte(b.text), 0o600))
		}
	}
}

// runningNode starts the gateway's node, and gives it events. Its file is the one
// in testdata that is named after the page, or else outfall.yaml.
const runningNode = `[ -e "$TESTDATA/$PAGE.yaml" ] || PAGE=outfall
install -D -m 644 "$TESTDATA/$PAGE.yaml" /etc/outfall/outfall.yaml
outfall run 2>node.log &
seq -f '{"celsius":%g}' 200 >sample.jsonl
typed 'curl -sS -H "Content-Type: application/x-ndjson" --data-binary @sample.jsonl http://127.0.0.1:8080/ingest'
`

// ownNode is the node.yaml of a page that shows none.
const ownNode = `{node: {data_dir: data}, admin: {listen: none}, sources: [{id: in, kind: file, config: {paths: [sample.jsonl]}}], sinks: [{id: out}]}`

// Each page has a gateway of its own, on which its blocks run in order.
func TestCommandsInTheDocsRun(t *testing.T) {
	install := fmt.Sprintf("install %q /usr/local/bin/outfall\n", rig.Binary(t))
	ours := regexp.MustCompile(`(^|[ |(])outfall |//127.0.0.1:9464`)
	counts := map[string]int{}
	for _, p := range readPages(t) {
		script := ""
		for _, b := range p.blocks {
			commands := b.commands()
			switch reason := excused[b.key()]; {
			case len(commands) == 0:
			case reason != "":
				t.Logf("%v is not run: %s", b, reason)
				counts["excused"] += len(commands)
			case !ours.MatchString(strings.Join(commands, " ")):
				t.Logf("%v is not run: it has no command of Outfall's", b)
				counts["of other programs"] += len(commands)
			default:
				script += b.script()
				counts["run"] += len(commands)
			}
		}
		if script == "" {
			continue
		}
		t.Run(p.name, func(t *testing.T) {
			dir := t.TempDir()
			rig.Must(t, os.WriteFile(filepath.Join(dir, "node.yaml"), []byte(ownNode), 0o600))
			writeNamedFiles(t, p, dir)
			// A page that starts a node needs the ports.
			if !regexp.MustCompile(`outfall run .*&`).MatchString(script) {
				script = "PAGE=" + strings.TrimSuffix(filepath.Base(p.name), ".md") + "\n" + runningNode + script
			}
			onGateway(t, dir, install+script)
		})
	}
	if t.Logf("commands: %v", counts); counts["run"] < 10 {
		t.Error("too few commands were found")
	}
}

// Those in a sentence have placeholders, and those in an excused block cannot
// run, so the help must show their words and flags.
func TestCommandsThatAreOnlyMentionedExist(t *testing.T) {
	helps := map[string]string{}
	help := func(command string) string {
		if helps[command] == "" {
			helps[command] = string(rig.Output(t, append([]string{rig.Binary(t)}, strings.Fields(command+" --help")...)...))
		}
		return helps[command]
	}
	mention, mentions := regexp.MustCompile("`(?:sudo (?:\\S+=\\S+ |-u outfall )?)?outfall ([^`]+)`"), 0
	for _, p := range readPages(t) {
		text := p.prose
		for _, b := range p.blocks {
			text += "`" + strings.Join(b.commands(), "` `") + "` "
		}
		for _, m := range mention.FindAllStringSubmatch(text, -1) {
			mentions++
			own, _, _ := strings.Cut(strings.ReplaceAll(m[1], " # ", " | "), " | ")
			command := ""
			for word := range strings.FieldsSeq(own) {
				_, listed, hasCommands := strings.Cut(help(command), "Commands:")
				name := regexp.MustCompile(`^-{0,2}[a-z][a-z-]*`).FindString(word)
				switch {
				case name == "":
				case name[0] == '-' && !regexp.MustCompile(" "+name+"[ ,\n]").MatchString(help(command)):
					t.Errorf("%s: in %s there is no flag %s", p.name, m[0], name)
				case name[0] == '-' || !hasCommands:
				case strings.Contains(listed, "\n  "+name+" "):
					command += " " + name
				case name == word && !strings.Contains(own, " -"):
					t.Errorf("%s: in %s there is no command %s", p.name, m[0], name)
				}
			}
		}
	}
	if t.Logf("%d mentions of %d commands", mentions, len(helps)); mentions < 50 {
		t.Error("too few mentions were found")
	}
}
