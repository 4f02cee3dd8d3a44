package field

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/outfall/outfall/tests/rig"
)

// Script is a Python program in testdata, and the interpreter that has its library.
type Script struct{ python, library, file string }

// The scripts. Each says at its top what it takes.
var (
	Pymodbus  = Script{"/usr/bin/python3", "pymodbus", "pymodbus_server.py"}
	Canmatrix = Script{"/usr/bin/python3", "canmatrix", "canmatrix_decode.py"}
	Asyncua   = Script{"bin/asyncua/bin/python", "asyncua", "asyncua_server.py"}
)

// InRepository gives the place of a path from the top of the repository.
func InRepository(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	module, _ := exec.Command("go", "env", "GOMOD").Output() // without it the file is not found
	return filepath.Join(filepath.Dir(string(module)), path)
}

// Command gives the words that run the script.
func (s Script) Command(args ...string) []string {
	return append([]string{InRepository(s.python), "-W", "ignore", InRepository("tests/field/testdata/" + s.file)}, args...)
}

// Start runs a server, and waits for its first line.
func (s Script) Start(t rig.T, args ...string) *rig.Process {
	t.Helper()
	p := rig.Launch{}.Start(t, s.Command(args...)...)
	rig.Await(t, s.library+" is ready", func() bool {
		if p.Exited() {
			t.Fatalf("%s has ended; has make bus-tools run?\n%s", s.library, p.Stderr())
		}
		return strings.Contains(p.Stdout(), "\n")
	})
	return p
}

// Output runs the script to its end.
func (s Script) Output(t rig.T, args ...string) []byte {
	t.Helper()
	words, stderr := s.Command(args...), new(strings.Builder)
	command := exec.Command(words[0], words[1:]...)
	command.Stderr = stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s: %v; has make bus-tools run?\n%s", s.library, err, stderr)
	}
	return output
}

// Application is an OPC UA application's or user's certificate.
type Application struct {
	*x509.Certificate
	key *rsa.PrivateKey
}

// NewApplication writes NAME.der and NAME.key into dir, for 127.0.0.1. Without
// an issuer the certificate signs itself, and can issue others.
func NewApplication(t rig.T, dir, name string, bits int, issuer *Application) *Application {
	key, err := rsa.GenerateKey(rand.Reader, bits)
	rig.Must(t, err)
	a := &Application{key: key, Certificate: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		URIs: []*url.URL{{Scheme: "urn", Opaque: "test:" + name}}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA: issuer == nil, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = a
	}
	der, err := x509.CreateCertificate(rand.Reader, a.Certificate, issuer.Certificate, key.Public(), issuer.key)
	rig.Must(t, err)
	a.Certificate, err = x509.ParseCertificate(der)
	rig.Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(filepath.Join(dir, name+".der"), der, 0o600))
	rig.Must(t, os.WriteFile(filepath.Join(dir, name+".key"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	return a
}
