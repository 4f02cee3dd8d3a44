package objectstore

import (
	"slices"
	"testing"

	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/policy"
)

func TestWithFromAKeyAtAStreamsDefaultCounts(t *testing.T) {
	load := func(keys string) (*policy.Sending, []string) {
		config := new(Config)
		document := conf.Parse("config", t.TempDir(), []byte("{bucket: lake, from: files"+keys+"}"), []conf.Key{conf.Declare(config)})
		document.Decode("", config, conf.Strict)
		return config.Settings(), document.Resolved("")
	}
	plain, plainHash := load("")
	given, givenHash := load(", max_buffer_age: 5m, batch_size: 128MiB")
	if plain.MaxBufferAge != policy.SendAtOnce || plain.BatchSize.Events != filesPerSend || given.MaxBufferAge != objectAge || given.BatchSize.Bytes != objectBytes {
		t.Errorf("the settings are %+v without the keys, and %+v with them", plain, given)
	}
	if slices.Equal(plainHash, givenHash) {
		t.Errorf("a reload would not tell the two apart: %q", givenHash)
	}
}
