package cli

import (
	"context"
	"fmt"
	"io"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	"github.com/towline-io/towline/internal/protocol/seq"
	"github.com/towline-io/towline/pkg/client"
)

// listFilter is what narrows a get.
type listFilter struct {
	name, selector, cluster, distribution, clusterSelector, user string
	limit                                                        int
	states                                                       stateFilter
	audit                                                        auditFilter
	historyFilter
}

// kind is how one kind of resource is listed and shown.
type kind[T proto.Message] struct {
	// names starts with the plural, and goes on with the singular and any others.
	names          []string
	short, example string
	columns        []column[T]
	name           func(T) string
	// flags has the names of the flags of listFilter that apply, and required those that must be given.
	flags, required []string
	complete        cobra.CompletionFunc

	list func(context.Context, listFilter) iter.Seq2[T, error]
	// wrap returns items as the API's list message.
	wrap func([]T) proto.Message
	// get is optional: without it, one resource is found in the list.
	get func(context.Context, string) (T, error)
	// watch and wrapUpdate are optional.
	watch      func(context.Context, listFilter) iter.Seq2[client.Update[T], error]
	wrapUpdate func(client.Update[T]) proto.Message
	// manifest is optional, and writes items as -o manifest.
	manifest func(io.Writer, []T) error
	// newestFirst lists are shown the other way round, so that the newest is next to the prompt.
	newestFirst bool
	// isHistory gives it --since, --until, --after and -o jsonl.
	isHistory bool
	// prepare is optional, and fits the printer to the filter.
	prepare func(*printer[T], listFilter)
}

func (a *app) getCommand() *cobra.Command {
	return group("get KIND [NAME]", "List clusters, distributions and the rest", `  towline get clusters -l env=prod
  towline get distribution shop -o yaml
  towline get deliveries --distribution shop -w`,
		a.clusterKind().command(a), a.nodeKind().command(a), a.distributionKind().command(a), a.deliveryKind().command(a),
		a.getImagesCommand(),
		a.objectKind().command(a), a.revisionKind().command(a), a.eventKind().command(a), a.tokenKind().command(a), a.userKind().command(a),
		a.userTokenKind().command(a), a.auditKind().command(a), a.replicaKind().command(a), a.authorityKind().command(a),
		a.syncKind().command(a), a.freezeKind().command(a), a.grantKind().command(a), a.notifierKind().command(a))
}

func (k kind[T]) command(a *app) *cobra.Command {
	var (
		q     listFilter
		watch bool
		p     = printer[T]{app: a, columns: k.columns, name: k.name, plural: k.names[0]}
	)
	cmd := &cobra.Command{
		Use: k.names[0] + " [NAME]", Aliases: k.names[1:], Short: k.short, Example: k.example,
		Args: arguments(0, 1), ValidArgsFunction: k.complete,
	}
	cmd.RunE = a.withHub(func(ctx context.Context, cmd *cobra.Command, args []string) error {
		for _, name := range k.required {
			if cmd.Flag(name).Value.String() == "" {
				return usage(cmd, "--%s is required", name)
			}
		}
		if len(args) > 0 {
			q.name = args[0]
		}
		if err := settleHistory(cmd, &q, watch); err != nil {
			return err
		}
		if k.prepare != nil {
			k.prepare(&p, q)
		}
		switch {
		case q.name != "" && q.selector != "":
			return usage(cmd, "give a name or a selector, not both")
		case watch && p.format == outputManifest:
			return usage(cmd, "-o manifest cannot go with --watch")
		case watch:
			return p.stream(k.watch(ctx, q), k.wrapUpdate)
		case cmd.Flags().Changed("after"):
			return k.printResumed(ctx, p, q)
		case q.name != "":
			return k.printOne(ctx, p, q)
		}
		if err := k.printAll(ctx, p, q); err != nil {
			return err
		}
		a.hintAtGrants(ctx)
		return nil
	})

	flags := cmd.Flags()
	flags.VarP(choice[output]{&p.format, k.outputs()}, "output", "o", "the form of the output; json is the API's own")
	if k.watch != nil {
		flags.BoolVarP(&watch, "watch", "w", false, "go on to print changes")
	}
	if k.isHistory {
		q.register(flags)
	}
	for _, name := range k.flags {
		switch name {
		case "selector":
			flags.StringVarP(&q.selector, name, "l", "", "only those whose labels match, as in env=prod")
		case "cluster":
			flags.StringVar(&q.cluster, name, "", "only those of this cluster")
		case "distribution":
			flags.StringVar(&q.distribution, name, "", "only those of this distribution")
		case "cluster-selector":
			flags.StringVar(&q.clusterSelector, name, "", "only those on clusters whose labels match")
			flags.StringVarP(&q.clusterSelector, "selector", "l", "", "the same as --cluster-selector")
		case "state":
			flags.Var(&q.states, "state", "only those in these states, as in failed,offline")
		case "user":
			flags.StringVar(&q.user, name, "", "only those of this user")
		case "audit":
			q.audit.register(flags)
		case "limit":
			flags.IntVar(&q.limit, name, 100, "how many of the newest to print, or 0 for all")
		}
	}
	return cmd
}

func (k kind[T]) outputs() map[string]output {
	all := maps.Clone(outputs)
	if k.manifest != nil {
		all["manifest"] = outputManifest
	}
	if k.isHistory {
		all["jsonl"] = outputJSONLines
	}
	return all
}

func (k kind[T]) find(ctx context.Context, q listFilter) (T, error) {
	if k.get != nil {
		return k.get(ctx, q.name)
	}
	meant := ""
	for item, err := range k.list(ctx, q) {
		if err != nil || k.name(item) == q.name {
			return item, err
		}
		if strings.EqualFold(k.name(item), q.name) {
			meant = k.name(item)
		}
	}
	if meant != "" {
		return *new(T), fmt.Errorf("there is no %s %q, but there is %q; capitals matter", k.names[1], q.name, meant)
	}
	return *new(T), fmt.Errorf("there is no %s %.40q; `towline get %s` lists them", k.names[1], q.name, k.names[0])
}

// stateAsLabel matches a selector such as state=Offline.
var stateAsLabel = regexp.MustCompile(`(?i)(^|,)\s*(state|status)\s*(=|in\b)`)

func (k kind[T]) printOne(ctx context.Context, p printer[T], q listFilter) error {
	item, err := k.find(ctx, q)
	if err != nil {
		return err
	}
	if p.structured() {
		return p.printMessage(p.format, item)
	}
	if p.format == outputManifest {
		return k.manifest(p.stdout, []T{item})
	}
	return p.rows([]T{item})
}

func (k kind[T]) printAll(ctx context.Context, p printer[T], q listFilter) error {
	items, err := seq.Collect(k.list(ctx, q), q.limit)
	switch {
	case err != nil:
		return err
	case p.structured():
		return p.printMessage(p.format, k.wrap(items))
	case len(items) == 0:
		p.say("No %s found.", k.names[0])
		if stateAsLabel.MatchString(q.selector) {
			p.say("A selector matches labels, and not states. List without it to see each state; `get deliveries` also takes --state.")
		}
		p.hintAtCapitals(ctx, q.user)
		return nil
	case p.format == outputManifest:
		return k.manifest(p.stdout, items)
	case k.newestFirst:
		slices.Reverse(items)
	}
	return p.rows(items)
}
