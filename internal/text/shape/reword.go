package shape

import (
	"regexp"
	"strings"
)

// goType matches the name of a Go type, which can have spaces in it.
const goType = `(\S*struct \{.*\}|\S+(?: \{\})?)`

// The errors of the JSON and YAML decoders, with the prefixes that libraries put before them.
var (
	jsonError = regexp.MustCompile(`(?:error (?:un)?marshal+ing JSON: |while decoding JSON: |cannot unmarshal yaml document: |json: )*` +
		`cannot unmarshal (\w+)(?: \S+)? into (?:Go struct field ([^.\s]*)\.(\S+)|Go value) of type ` + goType)
	yamlError = regexp.MustCompile(`(?:yaml: unmarshal errors:\s*)?(?:line (\d+): )?` +
		"cannot unmarshal !!(\\w+)(?: `[^`]*`)? into " + goType)
)

// indexError is the error of a JSON patch whose path goes into a list by a name.
var indexError = regexp.MustCompile(`(?:value was not a proper array index: '.*': )?strconv\.Atoi: parsing (".*"): [a-z ]+`)

// foundWords has the decoders' names for sorts of value.
var foundWords = map[string]string{
	"array": "a list", "seq": "a list", "object": "a map", "map": "a map", "string": "text", "str": "text",
	"number": "a number", "int": "a number", "float": "a number", "bool": "read as true or false",
}

// Reword puts the decoding errors that another program's message holds into plain words.
func Reword(message string) string {
	message = indexError.ReplaceAllString(message, "the path has $1 where a list needs the number of an item")
	message = jsonError.ReplaceAllStringFunc(message, func(original string) string {
		match := jsonError.FindStringSubmatch(original)
		return sentence(fieldPath(match[3]), match[4], match[1])
	})
	return yamlError.ReplaceAllStringFunc(message, func(original string) string {
		match := yamlError.FindStringSubmatch(original)
		if match[1] == "" {
			return sentence("a value", match[3], match[2])
		}
		return sentence("the value on line "+match[1], match[3], match[2])
	})
}

// fieldPath drops the names of embedded Go structs from a path. They are the ones that start with a capital.
func fieldPath(path string) string {
	var steps []string
	for step := range strings.SplitSeq(path, ".") {
		if step != "" && step[:1] == strings.ToLower(step[:1]) {
			steps = append(steps, step)
		}
	}
	if len(steps) == 0 {
		return "the document"
	}
	return strings.Join(steps, ".")
}

func sentence(subject, typeName, found string) string {
	words, known := foundWords[found]
	if !known {
		words = "something else"
	}
	return subject + " must be " + describeGoType(typeName) + ", but it is " + words
}

// describeGoType is describe for a type of which only the name is known.
func describeGoType(name string) string {
	switch {
	case strings.HasPrefix(name, "[]"):
		return "a list"
	case name == "string":
		return "text"
	case name == "bool":
		return "true or false"
	case strings.HasPrefix(name, "int") || strings.HasPrefix(name, "uint"):
		return "a whole number"
	}
	return "a map"
}
