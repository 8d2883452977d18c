package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	goyaml "go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

// ErrAliases is the refusal of a document that would grow without bound.
var ErrAliases = errors.New("its aliases expand to more than 32 MiB; write the repeated parts out, or use fewer")

// Document is one YAML or JSON document of a file.
type Document struct {
	// Origin is the file's name, the document's number and its first line.
	Origin string
	// JSON is the document, converted as kubectl converts it.
	JSON []byte
}

// Documents yields the documents of a file that hold anything, and stops at the first error. An
// error names the place and quotes nothing, because the document may be a Secret.
func Documents(file File) iter.Seq2[Document, error] {
	return func(yield func(Document, error) bool) {
		data, err := toUTF8(file.Data)
		if err != nil {
			yield(Document{}, fmt.Errorf("%s: %w", file.Name, err))
			return
		}
		parts, isJSON := splitJSON(data)
		if !isJSON {
			parts = splitYAML(data)
		}
		number := 0
		for part := range parts {
			number++
			doc := Document{Origin: fmt.Sprintf("%s, document %d (line %d)", file.Name, number, part.line), JSON: part.text}
			if !isJSON {
				if doc.JSON, err = yamlToJSON(part); err != nil {
					yield(Document{}, fmt.Errorf("%s: %w", doc.Origin, err))
					return
				}
			}
			if string(doc.JSON) != "null" && !yield(doc, nil) {
				return
			}
		}
	}
}

// toUTF8 undoes what editors and shells on Windows do to a file.
func toUTF8(data []byte) ([]byte, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(encoding.Nop.NewDecoder()), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("not text in UTF-8, or in UTF-16 with a byte-order mark; save it as UTF-8")
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	// Files that were joined with cat have a mark at the start of each.
	return bytes.ReplaceAll(data, []byte("\n\uFEFF"), []byte("\n")), nil
}

// part is the text of one document, and the line of its file that it starts on.
type part struct {
	text []byte
	line int
}

// splitJSON splits a stream of JSON objects. Anything else, flow-style YAML too, is left to splitYAML.
func splitJSON(data []byte) (iter.Seq[part], bool) {
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		return nil, false
	}
	scan := func(yield func(part) bool) error {
		decoder := json.NewDecoder(bytes.NewReader(data))
		for line, counted := 1, 0; ; {
			var value json.RawMessage
			if err := decoder.Decode(&value); err != nil {
				return err
			}
			start := int(decoder.InputOffset()) - len(value)
			line += bytes.Count(data[counted:start], []byte("\n"))
			counted = start
			if !yield(part{value, line}) {
				return nil
			}
		}
	}
	valid := errors.Is(scan(func(part) bool { return true }), io.EOF)
	return func(yield func(part) bool) { _ = scan(yield) }, valid
}

// splitYAML splits at lines that start with "---", as kubectl does, and skips parts that are only
// comments. Unlike kubectl's reader it counts lines, and it quotes nothing in errors.
func splitYAML(data []byte) iter.Seq[part] {
	return func(yield func(part) bool) {
		var (
			start, startLine = 0, 1 // Where the current part starts.
			offset, number   int    // Where the current line starts, and its number.
			empty            = true // The current part has only comments so far.
		)
		for line := range bytes.Lines(data) {
			number++
			rest, isSeparator := bytes.CutPrefix(line, []byte("---"))
			if isSeparator && (len(rest) == 0 || bytes.ContainsAny(rest[:1], " \t\n#")) {
				if !empty && !yield(part{data[start:offset], startLine}) {
					return
				}
				empty = isBlank(rest)
				if empty {
					start, startLine = offset+len(line), number+1
				} else { // The document starts on the separator's own line.
					start, startLine = offset, number
				}
			} else if empty {
				empty = isBlank(line) || line[0] == '%'
			}
			offset += len(line)
		}
		if !empty {
			yield(part{data[start:], startLine})
		}
	}
}

func isBlank(line []byte) bool {
	line = bytes.TrimSpace(line)
	return len(line) == 0 || line[0] == '#'
}

// countKeys counts the lines that start with a key.
func countKeys(text []byte, key string) (count int) {
	for line := range bytes.Lines(text) {
		if bytes.HasPrefix(line, []byte(key+":")) {
			count++
		}
	}
	return count
}

func yamlToJSON(p part) ([]byte, error) {
	// Of a repeated key the parser keeps the last, so files joined with cat would lose all but one object.
	if countKeys(p.text, "kind") > 1 {
		return nil, errors.New("it has kind twice; put a line of --- between objects")
	}
	// The parser limits how many nodes aliases may add, but not how large those nodes are. It also
	// stops at the end of a document, where silence would drop objects, and so prune them.
	decoder := goyaml.NewDecoder(bytes.NewReader(p.text))
	if bytes.Contains(p.text, []byte("&")) && bytes.Contains(p.text, []byte("*")) || mayEndEarly(p.text) {
		var tree, more any
		if err := decoder.Decode(&tree); err != nil {
			return nil, syntaxError(err, p)
		}
		if expandedSize(tree) > MaxBytes {
			return nil, ErrAliases
		}
		if err := decoder.Decode(&more); !errors.Is(err, io.EOF) {
			return nil, errors.New("more text follows the end of the document; check its indentation, and put a line of --- between objects")
		}
	}
	converted, err := yaml.YAMLToJSON(p.text)
	if err != nil {
		return nil, syntaxError(err, p)
	}
	return converted, nil
}

// mayEndEarly reports whether text can hold something after its first document: it has an end
// marker, or does not start as a block mapping in the first column.
func mayEndEarly(text []byte) bool {
	for line := range bytes.Lines(text) {
		if !isBlank(line) {
			first := line[0] | 0x20
			return first < 'a' || first > 'z' || bytes.Contains(text, []byte("\n...")) || bytes.Contains(text, []byte("\n%"))
		}
	}
	return false
}

func expandedSize(node any) int {
	size := 1
	switch node := node.(type) {
	case string:
		size += len(node)
	case []any:
		for _, item := range node {
			size += expandedSize(item)
		}
	case map[any]any:
		for key, value := range node {
			size += expandedSize(key) + expandedSize(value)
		}
	}
	return size
}
