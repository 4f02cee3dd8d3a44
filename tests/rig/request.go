package rig

import (
	"bytes"
	"io"
	"net/http"
)

// Reply is the answer to one request.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Post sends body as JSON lines on a new connection. headers holds names and
// values in turn.
func Post(t T, url string, body []byte, headers ...string) Reply {
	t.Helper()
	reply, err := TryPost(url, body, headers...)
	Must(t, err)
	return reply
}

// TryPost is Post for a goroutine that may not end the test.
func TryPost(url string, body []byte, headers ...string) (Reply, error) {
	return exchange(http.MethodPost, url, body, append([]string{"Content-Type", jsonLines}, headers...))
}

const jsonLines = "application/x-ndjson"

// client keeps no connection, since the process at the other end comes and goes.
// It asks for no gzip, which would cost a daemon that is being measured more than a scrape does.
var client = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true, ExpectContinueTimeout: Patience}}

func exchange(method, url string, body []byte, headers []string) (Reply, error) {
	request, err := http.NewRequest(method, url, bytes.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := client.Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return Reply{Status: response.StatusCode, Header: response.Header, Body: string(text)}, err
}
