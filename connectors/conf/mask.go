package conf

import (
	"encoding/base64"
	"reflect"
	"strings"
	"unicode"
)

const (
	// maskedRun is how many bytes in a row that text shares with a secret are
	// masked, which also catches a secret that was cut short or partly escaped.
	maskedRun = 8
	// shortSecret is the length below which a secret is masked only as a word
	// of its own, or a header's value of 1 would spoil every number.
	shortSecret = 4
)

// Mask gives the first limit bytes of text, with Redacted for every secret.
func Mask(text string, limit int, secrets []string) string {
	masked := make([]bool, min(len(text), limit))
	for _, secret := range secrets {
		mark(masked, text, secret)
	}
	var b strings.Builder
	for i := range masked {
		if !masked[i] {
			b.WriteByte(text[i])
		} else if i == 0 || !masked[i-1] {
			b.WriteString(Redacted)
		}
	}
	return b.String()
}

func mark(masked []bool, text, secret string) {
	run := min(len(secret), maskedRun)
	for i := 0; run > 0 && i < len(masked) && i+run <= len(text); i++ {
		if !strings.Contains(secret, text[i:i+run]) || run < shortSecret && (inWord(text, i-1) || inWord(text, i+run)) {
			continue
		}
		for j := i; j < min(i+run, len(masked)); j++ {
			masked[j] = true
		}
	}
}

func inWord(text string, i int) bool {
	return i >= 0 && i < len(text) && (unicode.IsLetter(rune(text[i])) || unicode.IsDigit(rune(text[i])))
}

// Secrets gives what String hides, in the forms in which it is sent.
func (u URL) Secrets() (secrets []string) {
	whole := u.Reveal()
	if user := whole.User; user != nil {
		password, _ := user.Password()
		secrets = append(secrets, password, base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
		if password == "" {
			secrets = append(secrets, user.Username())
		}
	}
	for _, values := range whole.Query() {
		secrets = append(secrets, values...)
	}
	return append(secrets, whole.RawQuery)
}

// Scrub masks, in text, all that a decoded config keeps secret. A library may
// quote a server's reply in an error, and the server may have quoted the request.
func Scrub[C any](text string, config C) string {
	return Mask(text, len(text), appendSecrets(nil, reflect.ValueOf(config)))
}

func appendSecrets(secrets []string, v reflect.Value) []string {
	switch v.Kind() {
	case reflect.Pointer:
		return appendSecrets(secrets, v.Elem())
	case reflect.Slice, reflect.Map:
		for _, item := range v.Seq2() {
			secrets = appendSecrets(secrets, item)
		}
	case reflect.Struct:
		if v.Type() == secretType {
			secret, _ := reflect.TypeAssert[Secret](v)
			return append(secrets, secret.Reveal())
		}
		if v.Type() == reflect.TypeFor[URL]() {
			u, _ := reflect.TypeAssert[URL](v)
			return append(secrets, u.Secrets()...)
		}
		for field, value := range v.Fields() {
			if field.Anonymous || field.Tag.Get("key") != "" {
				secrets = appendSecrets(secrets, value)
			}
		}
	default:
	}
	return secrets
}
