package revision

import (
	"errors"
	"regexp"

	"github.com/towline-io/towline/internal/text/shape"
)

// rewordings has the errors of the patch libraries that print Go values or types, each with what to say instead.
// The libraries give them only as text.
var rewordings = []struct {
	pattern *regexp.Regexp
	plain   string
}{
	{regexp.MustCompile(`(?s)^map: .* does not contain declared merge key: (\S+)$`),
		"an item of a list has no $1, which is the list's merge key"},
	{regexp.MustCompile(`^unable to find api field in struct \w* for the json field (".*")$`),
		"this kind has no field $1 there, so it cannot be merged; check its name, or use a JSON patch"},
	{regexp.MustCompile(`(?s)^unknown patch type: .*`),
		"$$patch must be replace or delete"},
	{regexp.MustCompile(`(?s)^list element types are not identical.*`),
		"the items of a list are not of the same sort in the patch and in the object, such as maps in one and text in the other"},
	{regexp.MustCompile(`(?s)^(merging an object in json but|expected slice or array type|expected a .*, but received a).*`),
		"a map or a list stands where this kind has another sort of value"},
	{regexp.MustCompile(`(?s)^cannot merge lists without merge key.*`),
		"a list has maps in it, where this kind has plain values"},
	{regexp.MustCompile(`(?s)^The order in patch list.*`),
		"$$setElementOrder does not match the items of its list"},
}

// reword puts an error from applying a patch into the words of its author.
func reword(err error) error {
	message := err.Error()
	for _, r := range rewordings {
		if r.pattern.MatchString(message) {
			return errors.New(r.pattern.ReplaceAllString(message, r.plain))
		}
	}
	return errors.New(shape.Reword(message))
}
