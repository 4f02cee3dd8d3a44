package main

import (
	"fmt"
	"path/filepath"

	"github.com/outfall/outfall/tests/lake"
	"github.com/outfall/outfall/tests/rig"
)

var _ = register("upload", (*bench).upload)

// upload measures the memory that one large Parquet file takes on its way to a bucket.
func (b *bench) upload() table {
	if _, err := rig.Tool("minio/bin/minio"); err != nil {
		return table{method: fmt.Sprintf("**Skipped**: MinIO is not installed: %v", err)}
	}
	form := func(label string, shipped bool) row {
		return row{label, func(t rig.T) []float64 {
			input := filepath.Join(t.TempDir(), "events.jsonl")
			lake.WriteLarge(t, input)
			peak, busy := lake.UploadLarge(t, b.node(t), lake.StartMinIO(t).MakeBucket(lake.Bucket), input, shipped)
			return []float64{mebibytes(peak), mebibytes(lake.LargeBytes) / busy.Seconds()}
		}}
	}
	return table{
		"A file of JSON lines through the log to one Parquet object of over 128 MiB in MinIO, not compressed.",
		[]column{{"Peak MiB", 1, true}, {"MiB a second of daemon CPU", 0, true}},
		[]row{form("parquet, then object_store", true), form("object_store alone", false)},
	}
}
