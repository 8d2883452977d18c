package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestADownloadMustHaveItsChecksum(t *testing.T) {
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	content := fstest.MapFS{"v1/bin/etcd": {Data: []byte("program")}, "v1/notes": {Data: []byte("text")}}
	if err := errors.Join(files.AddFS(content), files.Close(), zipped.Close()); err != nil {
		t.Fatal(err)
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(archive.Bytes()) }))
	defer server.Close()
	r := &release{url: server.URL + "/%s", programs: []string{"etcd"}, sums: map[string]string{
		"short": fmt.Sprintf("%x", sha256.Sum256(archive.Bytes())), "long": fmt.Sprintf("%x", sha512.Sum512(archive.Bytes())), "altered": "00",
	}}

	for _, platform := range []string{"short", "long"} {
		dir := t.TempDir()
		err := r.download(t.Context(), platform, dir)
		if got, _ := os.ReadFile(filepath.Join(dir, "etcd")); err != nil || string(got) != "program" {
			t.Errorf("%s: got %q, %v", platform, got, err)
		}
	}
	for platform, want := range map[string]string{"altered": "has the checksum", "plan9": "there is none"} {
		if err := r.download(t.Context(), platform, t.TempDir()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v", platform, err)
		}
	}
}
