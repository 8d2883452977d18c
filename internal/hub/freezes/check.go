package freezes

import (
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/text"
)

const (
	// maxFreezes bounds the freezes of a hub, each of which every replica keeps in memory.
	maxFreezes = 5000
	// maxPerAuthor keeps a user who is no admin from using them all up.
	maxPerAuthor     = 1000
	maxClusterNames  = 1000
	maxDistributions = 100
	maxReason        = 256
	// maxOperatorTime is how far ahead an operator's freeze can end.
	maxOperatorTime = 7 * 24 * time.Hour
	// maxAhead is how far ahead any freeze can start or end. A later time is a typo.
	maxAhead = 10 * 365 * 24 * time.Hour

	exampleTime = "2030-11-28T18:00:00Z"
)

// newFreeze checks what a user asks for, and returns the freeze as it is to be stored.
func newFreeze(user *towlinev1.User, wanted *towlinev1.Freeze, now time.Time) (*towlinev1.Freeze, error) {
	freeze := &towlinev1.Freeze{
		Name:          wanted.GetName(),
		Targets:       proto.CloneOf(wanted.GetTargets()),
		Distributions: sortedOnce(wanted.GetDistributions()),
		Revision:      wanted.GetRevision(),
		Reason:        strings.TrimSpace(wanted.GetReason()),
		StartTime:     wanted.GetStartTime(),
		EndTime:       wanted.GetEndTime(),
		Author:        user.GetName(),
		CreateTime:    timestamppb.New(now),
		Scope:         user.GetClusterSelector(),
		Namespaces:    user.GetNamespaces(),
	}
	if err := request.CheckName("freeze.name", "freeze", freeze.GetName()); err != nil {
		return nil, err
	}
	if err := checkTargets(freeze.GetTargets()); err != nil {
		return nil, err
	}
	if err := checkDistributions(freeze); err != nil {
		return nil, err
	}
	if err := checkReason(freeze.GetReason()); err != nil {
		return nil, err
	}
	if err := checkTimes(freeze, now); err != nil {
		return nil, err
	}
	return freeze, checkOperator(user, freeze, now)
}

func sortedOnce(names []string) []string { return slices.Compact(slices.Sorted(slices.Values(names))) }

func checkTargets(targets *towlinev1.Targets) error {
	if count := len(targets.GetClusterNames()); count > maxClusterNames {
		return rpcerr.Invalid("freeze.targets.cluster_names", "%d clusters are over the limit of %d; use a selector", count, maxClusterNames)
	}
	if _, err := plan.ParseTargets(targets); err != nil {
		return rpcerr.Invalid("freeze.targets", "%v", err)
	}
	targets.ClusterNames = sortedOnce(targets.GetClusterNames())
	for _, name := range targets.GetClusterNames() {
		if err := request.CheckName("freeze.targets.cluster_names", "cluster", name); err != nil {
			return err
		}
	}
	return nil
}

func checkDistributions(freeze *towlinev1.Freeze) error {
	names := freeze.GetDistributions()
	switch {
	case len(names) > maxDistributions:
		return rpcerr.Invalid("freeze.distributions", "%d distributions are over the limit of %d; name none to freeze them all",
			len(names), maxDistributions)
	case freeze.GetRevision() < 0:
		return rpcerr.Invalid("freeze.revision", "the revision cannot be negative")
	case freeze.GetRevision() > 0 && len(names) != 1:
		return rpcerr.Invalid("freeze.revision", "a pin needs exactly one distribution, as in --distribution shop --revision 7")
	}
	for _, name := range names {
		if err := request.CheckName("freeze.distributions", "distribution", name); err != nil {
			return err
		}
	}
	return nil
}

func checkReason(reason string) error {
	switch {
	case reason == "":
		return rpcerr.Invalid("freeze.reason", `a freeze needs a reason, such as "Black Friday"`)
	case len(reason) > maxReason:
		return rpcerr.Invalid("freeze.reason", "the reason is over the limit of %d bytes; shorten it", maxReason)
	case text.Printable(reason) != reason:
		return rpcerr.Invalid("freeze.reason", "the reason must be one line of text, with no control characters")
	}
	return nil
}

// checkTimes also starts a freeze now, if it names no later time.
func checkTimes(freeze *towlinev1.Freeze, now time.Time) error {
	if err := checkTime("freeze.start_time", "start", freeze.GetStartTime(), now); err != nil {
		return err
	}
	if err := checkTime("freeze.end_time", "end", freeze.GetEndTime(), now); err != nil {
		return err
	}
	if !freeze.GetStartTime().AsTime().After(now) {
		freeze.StartTime = timestamppb.New(now)
	}
	start, end := freeze.GetStartTime().AsTime(), freeze.GetEndTime().AsTime()
	switch {
	case freeze.GetEndTime() == nil || end.After(start):
		return nil
	case !end.After(now):
		return rpcerr.Invalid("freeze.end_time", "the end, %s, has passed; give a later time, such as %s",
			plan.FormatTime(end), plan.FormatTime(start.Add(time.Hour)))
	}
	return rpcerr.Invalid("freeze.end_time", "the end, %s, is not after the start, %s; give a later time, such as %s",
		plan.FormatTime(end), plan.FormatTime(start), plan.FormatTime(start.Add(time.Hour)))
}

func checkTime(field, what string, given *timestamppb.Timestamp, now time.Time) error {
	if given != nil && (!given.IsValid() || given.AsTime().After(now.Add(maxAhead))) {
		return rpcerr.Invalid(field, "the %s must be a time within the next ten years, such as %s", what, exampleTime)
	}
	return nil
}

// checkOperator bounds what an operator may do.
func checkOperator(user *towlinev1.User, freeze *towlinev1.Freeze, now time.Time) error {
	latest := now.Add(maxOperatorTime)
	switch {
	case user.GetRole() != towlinev1.Role_ROLE_OPERATOR:
	case freeze.GetRevision() != 0:
		return status.Error(codes.PermissionDenied, "a pin changes what clusters run, so it needs the role editor; leave out --revision")
	case freeze.GetEndTime() == nil || freeze.GetEndTime().AsTime().After(latest):
		return status.Errorf(codes.PermissionDenied, "an operator's freeze must end within seven days; give an end, such as --until %s",
			plan.FormatTime(latest))
	}
	return nil
}
