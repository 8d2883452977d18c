package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/syncer"
	"github.com/towline-io/towline/pkg/client"
)

// outcome is how a command has ended, as -o json says it.
type outcome string

const (
	outcomeSucceeded outcome = "succeeded"
	// outcomeChanges is for a diff that has found something.
	outcomeChanges outcome = "changes"
	// outcomeError is for a failure that has no outcome of its own, such as a file that cannot be read.
	outcomeError outcome = "error"
	// outcomeFailed is for a revision that has failed on its clusters.
	outcomeFailed      outcome = "failed"
	outcomeTimeout     outcome = "timeout"
	outcomeUnreachable outcome = "unreachable"
	outcomeRefused     outcome = "refused"
	// outcomeDiffers is for a set that was applied, and of which some distribution is not as its files say.
	outcomeDiffers outcome = "differs"
	// outcomeSuperseded is for a wait whose revision has been replaced or deleted meanwhile.
	outcomeSuperseded outcome = "superseded"
	// outcomeFrozen is for a wait whose change is stored, and which freezes keep from going on.
	outcomeFrozen      outcome = "frozen"
	outcomeInterrupted outcome = "interrupted"
)

const (
	// exitDiffFailed is for a diff that has failed, since 1 says there that something differs.
	exitDiffFailed = 2
	// exitPartial is for a query that some clusters have answered, and others have not.
	exitPartial = 3
	// exitInterrupted is what shells report for a command that Ctrl-C ended.
	exitInterrupted = 130
)

// detailedCodes has the codes of --detailed-exit-codes. They start above the others, which keep their meaning.
var detailedCodes = map[outcome]int{
	outcomeFailed: 4, outcomeTimeout: 5, outcomeUnreachable: 6, outcomeRefused: 7, outcomeDiffers: 8, outcomeSuperseded: 9,
	outcomeFrozen: 10,
}

const detailedExitCodesHelp = "exit with 4 for a failed release, 5 for a timeout, 6 for an unreachable hub, 7 for a refusal, " +
	"8 if the fleet is left unlike its files, 9 if a newer revision ends a wait, and 10 if a freeze does"

// probeTimeout is how long the hub has to show that it is there, once a wait has timed out.
const probeTimeout = 10 * time.Second

// knownError is an error whose outcome is known.
type knownError struct {
	error
	outcome outcome
}

func (e knownError) Unwrap() error { return e.error }

// of gives an error this outcome.
func (o outcome) of(err error) error { return knownError{err, o} }

func (o outcome) errorf(format string, args ...any) error { return o.of(fmt.Errorf(format, args...)) }

func outcomeOf(err error) outcome {
	if known, ok := errors.AsType[knownError](err); ok {
		return known.outcome
	}
	if errors.Is(err, errDiffers) {
		return outcomeChanges
	}
	if errors.Is(err, syncer.ErrDiffers) {
		return outcomeDiffers
	}
	if client.Reason(err) == towlinev1.ErrorReason_ERROR_REASON_CLUSTER_OFFLINE {
		return outcomeRefused // It is the hub that says so.
	}
	switch status.Code(err) {
	case codes.OK:
		return outcomeSucceeded
	case codes.Unavailable:
		return outcomeUnreachable
	case codes.DeadlineExceeded:
		return outcomeTimeout
	case codes.Unknown, codes.Internal, codes.DataLoss, codes.Canceled:
		return outcomeError
	default:
		return outcomeRefused
	}
}

// finish says how a command has ended, and returns its exit code.
func (a *app) finish(ctx context.Context, cmd *cobra.Command, args []string, err error) int {
	a.report.findFormat(cmd, args)
	switch {
	case err != nil && ctx.Err() != nil:
		err = outcomeInterrupted.errorf("interrupted")
	case a.detailedExitCodes || a.report.wanted():
		err = a.blameHub(ctx, err)
	}
	if printErr := a.printReport(cmd, err); printErr != nil && err == nil {
		err = printErr
	}
	if err != nil && !errors.Is(err, errDiffers) && outcomeOf(err) != outcomeInterrupted {
		a.say("error: %s", errorMessage(cmd, err))
	}
	return exitCode(cmd.Name(), err, a.detailedExitCodes)
}

// blameHub tells a slow release from a hub that has gone. A wait outlasts an outage of the hub, so both end as a timeout.
func (a *app) blameHub(ctx context.Context, err error) error {
	if outcomeOf(err) != outcomeTimeout || a.hub == nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, probeErr := a.hub.Access.GetHub(ctx, &towlinev1.GetHubRequest{})
	if errors.Is(probeErr, client.ErrUnavailable) || errors.Is(probeErr, context.DeadlineExceeded) {
		return outcomeUnreachable.errorf("the hub has stopped answering, so this is only the last that was known: %w", err)
	}
	return err
}

func exitCode(command string, err error, detailed bool) int {
	result := outcomeOf(err)
	switch {
	case err == nil:
		return 0
	case result == outcomeInterrupted:
		return exitInterrupted
	case detailed && detailedCodes[result] != 0:
		return detailedCodes[result]
	case errors.Is(err, errDiffers):
		return 1
	case command == "diff":
		return exitDiffFailed
	case errors.Is(err, errPartial):
		return exitPartial
	}
	return 1
}
