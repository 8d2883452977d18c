// Package condition names the conditions of a cluster, and finds them.
package condition

import towlinev1 "github.com/towline-io/towline/gen/towline/v1"

// The types of condition. towline.v1.ClusterStatus says what they mean.
const (
	Connected      = "Connected"
	Ready          = "Ready"
	Synced         = "Synced"
	DuplicateAgent = "DuplicateAgent"
	ClockSkew      = "ClockSkew"
)

// The statuses of a condition.
const (
	True    = "True"
	False   = "False"
	Unknown = "Unknown"
)

// Find returns the condition of a type, or nil.
func Find(conditions []*towlinev1.Condition, kind string) *towlinev1.Condition {
	for _, c := range conditions {
		if c.GetType() == kind {
			return c
		}
	}
	return nil
}

// Of returns the status of a cluster's condition, which is empty if it has none of that type.
func Of(cluster *towlinev1.Cluster, kind string) string {
	return Find(cluster.GetStatus().GetConditions(), kind).GetStatus()
}
