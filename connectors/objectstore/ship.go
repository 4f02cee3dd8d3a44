package objectstore

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/outfall/outfall/connectors/internal/bucket"
	"github.com/outfall/outfall/connectors/internal/localdisk"
	"github.com/outfall/outfall/connectors/internal/receipt"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// ship moves the files of the range's receipts to the bucket. A receipt whose
// file is damaged or gone becomes a dead letter, so that it holds up no others.
func (a *attempt) ship() error {
	// Not while the range is walked, which would hold its part of the log.
	var receipts [][]byte
	err := a.Each(func(slice event.Slice) error {
		for e := range slice.Events() {
			receipts = append(receipts, append([]byte(nil), e.Payload...))
		}
		return nil
	})
	for i := 0; i < len(receipts) && err == nil; i++ {
		if err = a.shipOne(receipts[i]); err != nil && policy.Classify(err).Class == policy.Refused {
			a.Refuse(i, i+1, err)
			err = nil
		}
	}
	return err
}

func (a *attempt) shipOne(text []byte) error {
	file, err := receipt.Parse(text)
	if err != nil {
		return policy.Fail(policy.Refused, err)
	}
	mark := "sha256:" + file.SHA256
	object, err := a.locate(file.Name, mark)
	if err != nil {
		return err
	}
	upload, err := a.store.Upload(a.ctx, object, mark, parquetType)
	if err != nil {
		return err
	}
	defer upload.Close()
	if upload.Found() == nil {
		if err := a.copyFile(upload, object, &file); err != nil {
			return err
		}
	}
	if err := a.finish(upload, nil); err != nil {
		return err
	}
	if err := free(&file); err != nil {
		return localdisk.Classify(err)
	}
	a.Progress()
	file.Path, file.URL = "", object.String()
	a.Receipt(file.JSON())
	return nil
}

// folderOf gives the parquet sink's folder.
func folderOf(file *receipt.File) string {
	return filepath.Clean(strings.TrimSuffix(file.Path, file.Name))
}

func (a *attempt) copyFile(to *bucket.Upload, object bucket.Object, file *receipt.File) error {
	local, err := os.Open(file.Path)
	if errors.Is(err, fs.ErrNotExist) {
		// The file is lost only if neither place is out of reach.
		if _, err := os.Stat(folderOf(file)); err != nil {
			return policy.Fail(policy.Blocked, err)
		}
		if _, err := a.store.Stat(a.ctx, object); err != nil {
			return err
		}
		// Stat cannot tell a missing bucket from a missing object.
		if err := a.store.Reach(a.ctx, object.Bucket); err != nil && bucket.Status(err) != http.StatusForbidden {
			return err
		}
		return policy.Fail(policy.Refused, fmt.Errorf("%s is gone, and is not in the bucket", file.Path))
	}
	if err != nil {
		return localdisk.Classify(err)
	}
	defer local.Close()
	hash := sha256.New()
	if _, err := io.Copy(to, io.TeeReader(local, hash)); err != nil {
		return err
	}
	if hex.EncodeToString(hash.Sum(nil)) != file.SHA256 {
		to.Abandon()
		return policy.Fail(policy.Refused, fmt.Errorf("%s has changed since it was written, and stays where it is", file.Path))
	}
	return nil
}

// free removes a file for good, since nothing would come back for one that a
// power cut restored. The folders of its partition go with their last file.
func free(file *receipt.File) error {
	if err := os.Remove(file.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir := filepath.Dir(file.Path)
	if err := localdisk.SyncFolder(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for top := folderOf(file); len(dir) > len(top) && os.Remove(dir) == nil; {
		dir = filepath.Dir(dir)
	}
	return nil
}
