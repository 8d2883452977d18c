// Package compress is zstd with the settings that hub and agent share.
package compress

import (
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxDecoded bounds what one frame may grow to: twice the largest set of manifests.
	maxDecoded = 64 << 20
	// window is far below zstd's default, which would cost the agent megabytes for little gain.
	window = 1 << 20
)

var (
	encoder = sync.OnceValues(func() (*zstd.Encoder, error) {
		return zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(window), zstd.WithLowerEncoderMem(true))
	})
	decoder = sync.OnceValues(func() (*zstd.Decoder, error) {
		return zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxDecoded))
	})
)

// Encode compresses data into one frame, with a checksum.
func Encode(data []byte) ([]byte, error) {
	e, err := encoder()
	if err != nil {
		return nil, fmt.Errorf("compressing: %w", err)
	}
	return e.EncodeAll(data, nil), nil
}

// Decode reverses Encode.
func Decode(frame []byte) ([]byte, error) {
	d, err := decoder()
	if err == nil {
		frame, err = d.DecodeAll(frame, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("decompressing: %w", err)
	}
	return frame, nil
}
