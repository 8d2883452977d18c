package decide

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/towline-io/towline/internal/manifest"
)

// This file is about writes that can never pass, and that an API server answers with a 500 all the same.
// It gives those no reason, so there is only the message to know them by.

var (
	// cannotRead is a value that fits the schema, and not the server's own type. A conversion webhook's errors start alike.
	cannotRead = regexp.MustCompile(`^failed to (convert new (typed )?object|create typed live object) `)
	// tooLarge comes from etcd, or from the API server's client for it.
	tooLarge = regexp.MustCompile(`^etcdserver: request is too large|^rpc error: code = ResourceExhausted .* larger than max`)
)

func isUnreadable(status metav1.Status) bool {
	return cannotRead.MatchString(status.Message) && !strings.Contains(status.Message, "conversion webhook")
}

func isTooLarge(status metav1.Status) bool {
	return status.Reason == metav1.StatusReasonRequestEntityTooLarge || tooLarge.MatchString(status.Message)
}

// ClassifyWrite is [Classify] for the write of a manifest. It adds the size or the field, where the API server leaves that out.
func ClassifyWrite(key manifest.Key, want map[string]any, err error) *Problem {
	var apiErr apierrors.APIStatus
	if !errors.As(err, &apiErr) {
		return Classify(key, err)
	}
	status := apiErr.Status()
	if isTooLarge(status) {
		data, _ := json.Marshal(want) // It has just been sent as JSON.
		const format = "it has %.1f MB, which is more than the cluster stores in one object; split it, or keep the data elsewhere"
		return Refusal("Invalid", fmt.Sprintf(format, float64(len(data))/1e6))
	}
	if isUnreadable(status) {
		if message := findBadValue(status.Message, want); message != "" {
			return Refusal("Invalid", message)
		}
	}
	return Classify(key, err)
}

// valueFault is one way in which a value can be unreadable.
type valueFault struct {
	// complaint is what the API server says of it.
	complaint *regexp.Regexp
	// fields matches the paths at which it can be, and isBad tells whether a value there has it.
	fields *regexp.Regexp
	isBad  func(value any) bool
	// advice does not quote the value, which may be a Secret's.
	advice string
}

// quantityFields matches the paths at which the built-in kinds have quantities.
var quantityFields = regexp.MustCompile(
	`\.(limits|requests|hard|capacity|overhead|podFixed|max|min|default|defaultRequest|maxLimitRequestRatio)\.[^\[]+$|` +
		`\.(sizeLimit|divisor|averageValue|target\.value|tolerance)$`)

var valueFaults = []valueFault{
	{
		regexp.MustCompile(`quantit|unable to parse numeric part`), quantityFields, isBadQuantity,
		"is not a quantity; write it as in 512Mi, 2G or 250m",
	},
	{
		regexp.MustCompile(`illegal base64`), regexp.MustCompile(`^\.(data|binaryData)\.|\.caBundle$|^\.spec\.request$`), isBadBase64,
		"is not valid base64",
	},
	{
		regexp.MustCompile(`parsing time`), regexp.MustCompile(`Time(stamp)?$|\.timeAdded$`), isBadTime,
		"is not a time such as 2026-01-31T09:00:00Z",
	},
	{
		regexp.MustCompile(`int32|int64`), regexp.MustCompile(``), isFraction,
		"must be a whole number",
	},
	{
		regexp.MustCompile(`int32`), regexp.MustCompile(`\.(port|targetPort|maxSurge|maxUnavailable|minAvailable)$`), isBadIntOrString,
		"must be text, or a whole number that is not too large",
	},
}

// findBadValue returns a message that names the field which an API server complains of, or "" if it finds none.
func findBadValue(complaint string, want map[string]any) string {
	for _, fault := range valueFaults {
		if !fault.complaint.MatchString(complaint) {
			continue
		}
		if path := fault.find("", want); path != "" {
			return path + " " + fault.advice
		}
	}
	return ""
}

// find returns the path of the first value with the fault, at or below a path.
func (f valueFault) find(path string, value any) string {
	if value != nil && f.fields.MatchString(path) && f.isBad(value) && !isQuantity(path, value) {
		return path
	}
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			if found := f.find(path+"."+key, value[key]); found != "" {
				return found
			}
		}
	case []any:
		for i, item := range value {
			if found := f.find(fmt.Sprintf("%s[%d]", path, i), item); found != "" {
				return found
			}
		}
	}
	return ""
}

// isQuantity reports whether a value is a sound quantity, as cpu: 0.5 is.
func isQuantity(path string, value any) bool {
	return quantityFields.MatchString(path) && !isBadQuantity(value)
}

func isBadQuantity(value any) bool {
	_, err := resource.ParseQuantity(strings.TrimSpace(fmt.Sprint(value)))
	return err != nil
}

func isBadBase64(value any) bool {
	_, err := base64.StdEncoding.DecodeString(fmt.Sprint(value))
	return err != nil
}

func isBadTime(value any) bool {
	_, err := time.Parse(time.RFC3339, fmt.Sprint(value))
	return err != nil
}

func isFraction(value any) bool {
	number, isFloat := value.(float64)
	return isFloat && number != math.Trunc(number)
}

func isBadIntOrString(value any) bool {
	switch value := value.(type) {
	case string:
		return false
	case int64:
		return value != int64(int32(value))
	case map[string]any:
		return false // An Ingress has a map under the name port.
	}
	return true
}
