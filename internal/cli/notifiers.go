package cli

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/text"
	"github.com/towline-io/towline/internal/text/display"
)

// notifierFlags are those of `create notifier` that the request does not take as they are.
type notifierFlags struct {
	urlFile, secretFile string
	reasons             []string
}

func (a *app) createNotifierCommand() *cobra.Command {
	var given notifierFlags
	notifier := &towlinev1.Notifier{}
	cmd := &cobra.Command{
		Use:     "notifier NAME --url-file FILE",
		Aliases: aliases["notifier"],
		Short:   "Tell Slack or a webhook of failed releases, gates that wait, offline clusters and stale syncs",
		Example: `  towline create notifier ops --url-file slack.url --format slack
  towline create notifier pager --url-file pager.url --on ReleaseFailed --on ClusterOffline -l env=prod > pager.secret`,
		Args: notifierName,
		RunE: a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
			notifier.Name = args[0]
			req := &towlinev1.CreateNotifierRequest{Notifier: notifier}
			if err := given.fill(cmd, req); err != nil {
				return err
			}
			return a.createNotifier(ctx, req)
		}),
	}
	formats := map[string]towlinev1.NotifierFormat{
		"webhook": towlinev1.NotifierFormat_NOTIFIER_FORMAT_WEBHOOK, "slack": towlinev1.NotifierFormat_NOTIFIER_FORMAT_SLACK,
	}
	flags := cmd.Flags()
	flags.StringVar(&given.urlFile, "url-file", "", "a file with the receiver's URL, which is a secret")
	flags.Var(choice[towlinev1.NotifierFormat]{&notifier.Format, formats}, "format",
		"how messages are written (default: slack for a URL at hooks.slack.com, and otherwise webhook)")
	flags.StringSliceVar(&given.reasons, "on", nil,
		"what to tell of: "+strings.Join(notifierReasonNames(), ", ")+"; can be repeated (default: all)")
	flags.StringVarP(&notifier.ClusterSelector, "selector", "l", "", "tell only of what concerns the clusters with these labels")
	flags.Var(lifetime{&notifier.OfflineAfter}, "offline-after", "how long a cluster must have been offline (default 5m)")
	flags.StringVar(&given.secretFile, "signing-secret-file", "",
		"a file with the whsec_ secret that signs a webhook's messages (default: the hub makes one, which is printed once)")
	return cmd
}

// notifierName accepts one argument. It refuses a URL without quoting it, so that no error or audit record has it.
func notifierName(cmd *cobra.Command, args []string) error {
	if slices.ContainsFunc(args, isURL) {
		return usage(cmd, "give the notifier's name, and not its URL; that is a secret, and only --url-file takes it")
	}
	return arguments(1, 1)(cmd, args)
}

func isURL(argument string) bool { return strings.Contains(argument, "://") }

func (f notifierFlags) fill(cmd *cobra.Command, req *towlinev1.CreateNotifierRequest) (err error) {
	if f.urlFile == "" || isURL(f.urlFile) {
		return usage(cmd, "save the receiver's URL in a file, and name that with --url-file; the URL is a secret")
	}
	if strings.HasPrefix(f.secretFile, "whsec_") {
		return usage(cmd, "save the signing secret in a file, and name that with --signing-secret-file")
	}
	for _, name := range f.reasons {
		reason, known := parseNotifierReason(name)
		if !known {
			return usage(cmd, "--on takes %s, and not %.40q", strings.Join(notifierReasonNames(), ", "), name)
		}
		req.Notifier.Reasons = append(req.Notifier.Reasons, reason)
	}
	if req.Url, err = text.ReadLine(f.urlFile); err != nil {
		return fmt.Errorf("--url-file: %w", err)
	}
	if !cmd.Flags().Changed("signing-secret-file") {
		return nil
	}
	if req.SigningSecret, err = text.ReadLine(f.secretFile); err != nil {
		return fmt.Errorf("--signing-secret-file: %w", err)
	}
	return nil
}

func notifierReasons() (reasons []towlinev1.NotifierReason) {
	values := towlinev1.NotifierReason(0).Descriptor().Values()
	for i := 1; i < values.Len(); i++ {
		reasons = append(reasons, towlinev1.NotifierReason(values.Get(i).Number()))
	}
	return reasons
}

func notifierReasonNames() []string {
	return display.NotifierReasons(&towlinev1.Notifier{Reasons: notifierReasons()})
}

// parseNotifierReason takes "release-failed" as well as "ReleaseFailed".
func parseNotifierReason(name string) (_ towlinev1.NotifierReason, known bool) {
	name = strings.NewReplacer("-", "", "_", "").Replace(name)
	for _, reason := range notifierReasons() {
		if strings.EqualFold(name, display.NotifierReason(reason)) {
			return reason, true
		}
	}
	return 0, false
}

func (a *app) createNotifier(ctx context.Context, req *towlinev1.CreateNotifierRequest) error {
	resp, err := a.hub.Notifiers.CreateNotifier(ctx, req)
	if err != nil {
		return explainTooOld(err, "notifiers")
	}
	if strings.HasPrefix(strings.ToLower(req.GetUrl()), "http://") {
		a.warn("the URL starts with http://, so it and the messages cross the network unencrypted")
	}
	a.say("notifier %[1]s created; try it with `towline test notifier %[1]s`", resp.GetNotifier().GetName())
	if resp.GetSigningSecret() == "" {
		return nil
	}
	a.say("give the receiver this signing secret, which is not shown again")
	_, err = fmt.Fprintln(a.stdout, resp.GetSigningSecret())
	return err
}

func (a *app) listNotifiers(ctx context.Context) iter.Seq2[*towlinev1.Notifier, error] {
	return explainTooOldList(a.hub.ListNotifiers(ctx, nil), "notifiers")
}

var notifierColumns = []column[*towlinev1.Notifier]{
	{title: "NAME", value: (*towlinev1.Notifier).GetName},
	{title: "FORMAT", value: func(n *towlinev1.Notifier) string { return text.Word(n.GetFormat()) }},
	{title: "STATUS", value: func(n *towlinev1.Notifier) string { return text.Title(n.GetStatus().GetState()) }},
	{title: "QUEUED", value: func(n *towlinev1.Notifier) string { return number(n.GetStatus().GetQueued()) }},
	{title: "DELIVERED", value: func(n *towlinev1.Notifier) string { return display.Age(n.GetStatus().GetDeliveryTime()) }},
	{title: "ON", value: formatNotifierReasons},
	{title: "CLUSTERS", value: func(n *towlinev1.Notifier) string { return cmp.Or(n.GetClusterSelector(), "all") }},
	{title: "OFFLINE-AFTER", wide: true, value: display.OfflineAfter},
	{title: "DROPPED", wide: true, value: func(n *towlinev1.Notifier) string { return number(n.GetStatus().GetDropped()) }},
	{title: "AUTHOR", wide: true, value: (*towlinev1.Notifier).GetAuthor},
	{title: "AGE", value: func(n *towlinev1.Notifier) string { return display.Age(n.GetCreateTime()) }},
	{title: "ERROR", value: func(n *towlinev1.Notifier) string { return n.GetStatus().GetError() }},
}

func formatNotifierReasons(n *towlinev1.Notifier) string {
	if slices.Equal(n.GetReasons(), notifierReasons()) {
		return "all"
	}
	return strings.Join(display.NotifierReasons(n), ",")
}

func (a *app) notifierKind() kind[*towlinev1.Notifier] {
	return kind[*towlinev1.Notifier]{
		names: []string{"notifiers", "notifier"}, short: "List notifiers, each with its queue and its last error",
		example: "  towline get notifiers\n  towline get notifier ops -o yaml",
		columns: notifierColumns, name: (*towlinev1.Notifier).GetName, complete: completeName(a, a.listNotifiers),
		list: func(ctx context.Context, _ listFilter) iter.Seq2[*towlinev1.Notifier, error] {
			return a.listNotifiers(ctx)
		},
		wrap: func(items []*towlinev1.Notifier) proto.Message {
			return &towlinev1.ListNotifiersResponse{Notifiers: items}
		},
	}
}

func (a *app) deleteNotifierCommand() *cobra.Command {
	cmd := a.deletion("notifier", "Delete a notifier, with the messages that it has yet to send", "  towline delete notifier ops",
		func(name string) string {
			return fmt.Sprintf("Delete the notifier %s, with the messages that it has yet to send?", name)
		},
		func(ctx context.Context, name string) error {
			if _, err := a.hub.Notifiers.DeleteNotifier(ctx, &towlinev1.DeleteNotifierRequest{Name: name}); err != nil {
				return explainTooOld(err, "notifiers")
			}
			a.say("notifier %s deleted", name)
			return nil
		})
	cmd.Args = notifierName
	cmd.ValidArgsFunction = completeName(a, a.listNotifiers)
	return cmd
}

func (a *app) testCommand() *cobra.Command {
	const example = "  towline test notifier ops"
	return group("test KIND NAME", "Send a test message through a notifier", example, &cobra.Command{
		Use:               "notifier NAME",
		Aliases:           aliases["notifier"],
		Short:             "Send a test message now, and fail unless the receiver takes it",
		Example:           example,
		Args:              notifierName,
		ValidArgsFunction: completeName(a, a.listNotifiers),
		RunE: a.withHub(func(ctx context.Context, _ *cobra.Command, args []string) error {
			resp, err := a.hub.Notifiers.TestNotifier(ctx, &towlinev1.TestNotifierRequest{Name: args[0]})
			if err != nil {
				return explainTooOld(err, "notifiers")
			}
			if !resp.GetDelivered() {
				return fmt.Errorf("the test message of notifier %s was not delivered: %s", args[0], resp.GetError())
			}
			a.say("the receiver of notifier %s has taken the test message", args[0])
			return nil
		}),
	})
}
