package cli

import (
	"encoding/json"
	"errors"
	"io"
	"maps"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/pkg/client"
)

var planOutputs = map[string]output{"json": outputJSON, "markdown": outputMarkdown}

// reportAnnotation marks the commands that print a report.
const reportAnnotation = "report"

// report is the one document that a command prints with -o. The command fills it in as it goes, and it is
// printed when the command has ended, however it has.
type report struct {
	// format is outputTable if none was asked for.
	format   output
	warnings []string

	// plan is what an apply has done, or would do. One distribution alone is put in the same form as a set.
	plan           *client.SetResult
	dryRun         bool
	sourceRevision string
	// waits has the end of each distribution's wait, by name.
	waits map[string]waitResult
	// leftOut is that of the one wait that is under way, or has just ended.
	leftOut leftOut
	live    *liveDiff
	// description has the fields of a describe.
	description jsonObject
}

// reportFlag adds the -o of a command that prints a report.
func (a *app) reportFlag(cmd *cobra.Command, formats map[string]output) {
	cmd.Flags().VarP(choice[output]{&a.report.format, formats}, "output", "o", "print one document in this form, also if the command fails")
	cmd.Annotations = map[string]string{reportAnnotation: "true"}
}

func (r *report) wanted() bool { return r.format != outputTable }

func (r *report) addWarning(warning string) {
	if r.wanted() {
		r.warnings = append(r.warnings, token.Redact(warning))
	}
}

// findFormat reads -o from a command line that may have a mistake before it, which has ended the parsing there.
func (r *report) findFormat(cmd *cobra.Command, args []string) {
	if cmd.Annotations[reportAnnotation] == "" {
		return
	}
	if help, _ := cmd.Flags().GetBool("help"); help {
		r.format = outputTable
		return
	}
	if r.wanted() {
		return
	}
	lenient := pflag.NewFlagSet("", pflag.ContinueOnError)
	lenient.SetOutput(io.Discard)
	lenient.ParseErrorsAllowlist.UnknownFlags = true
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "output" {
			lenient.AddFlag(flag)
			return
		}
		lenient.StringP(flag.Name, flag.Shorthand, "", "")
		lenient.Lookup(flag.Name).NoOptDefVal = flag.NoOptDefVal
	})
	_ = lenient.Parse(args) // The first mistake is the one to report.
}

// printReport prints the report of a command that has ended with err, if one was asked for.
func (a *app) printReport(cmd *cobra.Command, err error) error {
	switch a.report.format {
	case outputTable:
		return nil
	case outputMarkdown:
		_, err := io.WriteString(a.stdout, a.report.markdown(cmd.Name(), outcomeOf(err), failureMessage(cmd, err)))
		return err
	}
	compact, err := json.Marshal(a.report.document(cmd, err))
	if err != nil {
		return err
	}
	return a.printJSON(a.report.format, compact)
}

// failureMessage returns nothing if err is no failure.
func failureMessage(cmd *cobra.Command, err error) string {
	if err == nil || errors.Is(err, errDiffers) {
		return ""
	}
	return token.Redact(errorMessage(cmd, err))
}

// jsonObject has the fields of an object in JSON.
type jsonObject map[string]any

// message is a message of the API in JSON, with more fields beside its own.
type message struct {
	proto.Message
	more jsonObject
}

func (m message) MarshalJSON() ([]byte, error) {
	data, err := protojson.Marshal(m.Message)
	if err != nil || len(m.more) == 0 {
		return data, err
	}
	var own map[string]json.RawMessage
	if err := json.Unmarshal(data, &own); err != nil {
		return nil, err
	}
	for key, value := range m.more {
		if own[key], err = json.Marshal(value); err != nil {
			return nil, err
		}
	}
	return json.Marshal(own)
}

// messages returns a list for JSON, which is never null.
func messages[T proto.Message](items []T) []message {
	list := make([]message, len(items))
	for i, item := range items {
		list[i].Message = item
	}
	return list
}

func (r *report) document(cmd *cobra.Command, err error) jsonObject {
	doc := jsonObject{"outcome": outcomeOf(err), "warnings": append([]string{}, r.warnings...)}
	if text := failureMessage(cmd, err); text != "" {
		failure := jsonObject{"message": text}
		if reason := client.Reason(err); reason != towlinev1.ErrorReason_ERROR_REASON_UNSPECIFIED {
			failure["reason"] = reason.String()
		}
		doc["error"] = failure
	}
	maps.Copy(doc, r.description)
	if r.live != nil {
		doc["changed"] = r.live.summary.GetChanged()
		doc["cluster"] = r.live.cluster
		doc["changes"] = messages(r.live.changes)
	}
	if r.plan != nil {
		r.addPlan(doc)
	}
	return doc
}

func (r *report) addPlan(doc jsonObject) {
	summary := r.plan.Summary
	doc["changed"] = summary.GetChanged()
	doc["dryRun"] = r.dryRun
	doc["refusals"] = append([]string{}, summary.GetRefusals()...)
	doc["clusters"] = messages(r.plan.Clusters)
	doc["unchangedClusterCount"] = summary.GetUnchangedClusterCount()
	if r.sourceRevision != "" {
		doc["sourceRevision"] = r.sourceRevision
	}
	distributions := []message{}
	for _, d := range r.plan.Distributions {
		more := jsonObject{}
		var groups []message
		for _, group := range d.Groups {
			groups = append(groups, message{group.DiffGroup, jsonObject{"objects": messages(group.Objects)}})
			more["groups"] = groups
		}
		if result, ok := r.waits[d.GetName()]; ok {
			more["wait"] = result.document()
		}
		distributions = append(distributions, message{d.DistributionResult, more})
	}
	doc["distributions"] = distributions
}
