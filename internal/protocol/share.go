package protocol

import (
	"strconv"
	"strings"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
)

// ParseShare reads a count of clusters, or a percentage such as 10%. Its bounds are the hub's to check.
func ParseShare(written string) (_ *towlinev1.Share, ok bool) {
	digits, percent := strings.CutSuffix(written, "%")
	n, err := strconv.ParseInt(digits, 10, 32)
	if percent {
		return &towlinev1.Share{Amount: &towlinev1.Share_Percent{Percent: int32(n)}}, err == nil
	}
	return &towlinev1.Share{Amount: &towlinev1.Share_Count{Count: int32(n)}}, err == nil
}
