package text

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadFile returns a text file as UTF-8, also if it has a byte-order mark or is UTF-16 with one, as
// PowerShell writes. It refuses one that is over limit bytes, and its errors quote none of it.
func ReadFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %d KiB; check that it is the right file", path, limit>>10)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// ReadLine is [ReadFile] for a file that holds one value, such as a token.
func ReadLine(path string) (string, error) {
	data, err := ReadFile(path, 16<<10)
	if err != nil {
		return "", err
	}
	line := strings.TrimSpace(strings.ToValidUTF8(string(data), ""))
	if line == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return line, nil
}
