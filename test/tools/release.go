package tools

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// download puts a release's programs in dir. On an error, what is in dir must not be used.
func (r *release) download(ctx context.Context, platform, dir string) error {
	want, published := r.sums[platform]
	if !published {
		return fmt.Errorf("there is none for %s", platform)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf(r.url, platform), nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", req.URL, resp.Status)
	}

	hash := sha256.New()
	if len(want) == 2*sha512.Size {
		hash = sha512.New()
	}
	body := io.TeeReader(resp.Body, hash)
	if err := r.unpack(body, dir); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, body); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return fmt.Errorf("%s has the checksum %s, not %s", req.URL, got, want)
	}
	return nil
}

func (r *release) unpack(archive io.Reader, dir string) error {
	plain, err := gzip.NewReader(archive)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return err
	}
	for files, missing := tar.NewReader(plain), len(r.programs); missing > 0; {
		header, err := files.Next()
		if err != nil {
			return fmt.Errorf("looking for %v in the archive: %w", r.programs, err)
		}
		name := path.Base(header.Name)
		if header.Typeflag != tar.TypeReg || !slices.Contains(r.programs, name) {
			continue
		}
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o750)
		if err != nil {
			return err
		}
		_, err = io.CopyN(file, files, header.Size)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		missing--
	}
	return nil
}
