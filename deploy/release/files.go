package main

import (
	"archive/tar"
	"archive/zip"
	"io"
	"io/fs"
	"time"
)

// file is one in an archive or in a layer. A path that ends in a slash is a folder.
type file struct {
	path  string
	mode  int64
	owner int
	data  []byte
}

// epoch is the time of every file and image, so that a build can be repeated byte for byte. A zip has none before 1980.
var epoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

func writeTar(w io.Writer, files []file) error {
	archive := tar.NewWriter(w)
	for _, f := range files {
		header := &tar.Header{Name: f.path, Mode: f.mode, Uid: f.owner, Gid: f.owner, Size: int64(len(f.data)), ModTime: epoch}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}

func writeZip(w io.Writer, files []file) error {
	archive := zip.NewWriter(w)
	for _, f := range files {
		header := &zip.FileHeader{Name: f.path, Method: zip.Deflate, Modified: epoch}
		header.SetMode(fs.FileMode(f.mode))
		entry, err := archive.CreateHeader(header)
		if err != nil {
			return err
		}
		if _, err := entry.Write(f.data); err != nil {
			return err
		}
	}
	return archive.Close()
}
