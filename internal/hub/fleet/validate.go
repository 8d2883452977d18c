package fleet

import (
	"math"
	"regexp"
	"time"
	_ "time/tzdata" // The hub may run where there is no zone database.

	"google.golang.org/protobuf/types/known/durationpb"
	"k8s.io/apimachinery/pkg/util/validation"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
)

// Limits on what users attach to a resource.
const (
	maxName        = 63
	maxLabels      = 100
	maxValues      = 200
	maxValueBytes  = 4 << 10
	maxSecrets     = 100
	maxSecretBytes = 256 << 10
	maxTTL         = 10 * 365 * 24 * time.Hour
)

var (
	userName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`)
	valueKey = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,62}$`)
)

// CheckName checks the name of a cluster or a distribution.
func CheckName(field, kind, name string) error {
	if len(name) > maxName || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return rpcerr.Invalid(field, "%.100q is not a valid %s name; use at most 63 lower-case letters, digits, '-' and '.', with a letter or digit at each end", name, kind)
	}
	return nil
}

// CheckNamespace checks the name of a Kubernetes namespace, where empty stands for a default.
func CheckNamespace(field, namespace string) error {
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return rpcerr.Invalid(field, "%.100q is not a valid namespace; use at most 63 lower-case letters, digits and '-', with a letter or digit at each end", namespace)
	}
	return nil
}

func checkLabels(field string, labels map[string]string) error {
	if len(labels) > maxLabels {
		return rpcerr.Invalid(field, "%d labels are over the limit of %d; remove some", len(labels), maxLabels)
	}
	for key, value := range labels {
		if len(validation.IsQualifiedName(key)) > 0 {
			return rpcerr.Invalid(field, `%.100q is not a valid label key; use at most 63 letters, digits, '-', '_' and '.', after an optional prefix such as "example.com/"`, key)
		}
		if len(validation.IsValidLabelValue(value)) > 0 {
			return rpcerr.Invalid(field, "%.100q is not a valid value for the label %s; use at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end", value, key)
		}
	}
	return nil
}

// checkCluster checks the fields of a cluster that users set.
func checkCluster(field string, cluster *towlinev1.Cluster) error {
	if err := checkLabels(field, cluster.GetLabels()); err != nil {
		return err
	}
	if zone := cluster.GetTimeZone(); zone != "" {
		if _, err := time.LoadLocation(zone); err != nil || zone == "Local" {
			return rpcerr.Invalid(field, `%.100q is not a known time zone; use an IANA name such as "Europe/Oslo"`, zone)
		}
	}
	if len(cluster.GetValues()) > maxValues {
		return rpcerr.Invalid(field, "%d values are over the limit of %d; remove some", len(cluster.GetValues()), maxValues)
	}
	for key, value := range cluster.GetValues() {
		switch number := value.GetDoubleValue(); {
		case !valueKey.MatchString(key):
			return rpcerr.Invalid(field, "%.100q is not a valid key for a value; use at most 63 letters, digits, '_', '-' and '.', starting with a letter", key)
		case value.GetKind() == nil || math.IsNaN(number) || math.IsInf(number, 0):
			return rpcerr.Invalid(field, "the value %s must be text, a finite number, true or false", key)
		case len(value.GetStringValue()) > maxValueBytes:
			return rpcerr.Invalid(field, "the value %s is over the limit of 4 KiB; ship it in a ConfigMap", key)
		}
	}
	return nil
}

// checkMode checks a mode that a user asks for.
func checkMode(field string, mode towlinev1.ClusterMode) error {
	if _, known := towlinev1.ClusterMode_name[int32(mode)]; !known || mode == towlinev1.ClusterMode_CLUSTER_MODE_PENDING {
		return rpcerr.Invalid(field, "a cluster's mode can be set to active, suspended or maintenance")
	}
	return nil
}

// Duration returns a requested duration, or fallback if there is none.
func Duration(field string, requested *durationpb.Duration, fallback time.Duration) (time.Duration, error) {
	if requested == nil {
		return fallback, nil
	}
	if d := requested.AsDuration(); d > 0 && d <= maxTTL {
		return d, nil
	}
	return 0, rpcerr.Invalid(field, "the %s must be more than zero, and at most ten years", field)
}
