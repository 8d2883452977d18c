package sets

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/labels"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/access"
	"github.com/towline-io/towline/internal/hub/clusters"
	"github.com/towline-io/towline/internal/hub/distributions"
	"github.com/towline-io/towline/internal/hub/plan"
	"github.com/towline-io/towline/internal/hub/request"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/protocol/token"
	"github.com/towline-io/towline/internal/text"
)

// maxFileName is how much of a file's name an error or a result repeats.
const maxFileName = 512

// parsedSet is a set that is sound by itself, with its manifests read.
type parsedSet struct {
	user    *towlinev1.User
	purpose clusters.Purpose
	options *towlinev1.SetOptions
	// selector picks what may be pruned.
	selector labels.Selector
	// files has each distribution after those that it depends on.
	files        []*distributionFile
	clusterFiles []*towlinev1.ClusterFile
}

type distributionFile struct {
	path   string
	req    *towlinev1.ApplyDistributionRequest
	parsed *distributions.Parsed
}

func (s *Service) parse(ctx context.Context, user *towlinev1.User, set Set, purpose clusters.Purpose) (*parsedSet, error) {
	selector, err := checkOptions(set)
	if err != nil {
		return nil, err
	}
	if sync := set.Options.GetSync(); sync != "" && purpose == clusters.ToApply {
		if err := access.CheckSyncName(ctx, s.db.Store.Reader, user, sync); err != nil {
			return nil, err
		}
	}
	files, err := filesOf(set)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		file.parsed, err = s.distributions.Parse(ctx, user, file.req)
		if err == nil && purpose == clusters.ToApply {
			err = file.parsed.CheckAppliable()
		}
		if err != nil {
			return nil, inFile(file.path, err)
		}
	}
	return &parsedSet{user: user, purpose: purpose, options: set.Options, selector: selector, files: files, clusterFiles: set.Clusters}, nil
}

// checkOptions returns the selector for pruning.
func checkOptions(set Set) (labels.Selector, error) {
	options := set.Options
	if err := distributions.CheckSource(options.GetSource()); err != nil {
		return nil, err
	}
	if err := distributions.CheckNote(options.GetNote()); err != nil {
		return nil, err
	}
	if options.GetMaxRemovals() < 0 {
		return nil, rpcerr.Invalid("max_removals", "the most removals to allow cannot be negative")
	}
	if options.GetSync() != "" && len(options.GetPastFreezes()) > 0 {
		return nil, rpcerr.Invalid("past_freezes", "a sync cannot pass a freeze; apply the hotfix by hand with --past-freeze")
	}
	if options.GetSync() != "" {
		if err := request.CheckName("sync", "sync", options.GetSync()); err != nil {
			return nil, err
		}
	}
	selector, err := plan.ParseSelector(options.GetPruneSelector())
	switch {
	case err != nil:
		return nil, rpcerr.Invalid("prune_selector", "%v", err)
	case !options.GetPrune():
		return selector, nil
	case selector.Empty() && options.GetSync() == "":
		return nil, rpcerr.Invalid("prune_selector",
			"--prune needs -l, to say which distributions these files are in charge of, as in -l repo=fleet")
	case len(set.Distributions) == 0 && len(set.Clusters) == 0:
		return nil, errEmptySet
	}
	return selector, nil
}

// filesOf returns a set's distributions in order, each with the set's options.
func filesOf(set Set) ([]*distributionFile, error) {
	byName := map[string]*distributionFile{}
	for _, given := range set.Distributions {
		req := given.GetApply()
		name := req.GetName()
		path := text.Clip(token.Redact(cmp.Or(given.GetFile(), name, "a distribution")), maxFileName)
		if err := request.CheckName("name", "distribution", name); err != nil {
			return nil, inFile(path, err)
		}
		if first := byName[name]; first != nil {
			return nil, inFile(path, rpcerr.Invalid("name", "the distribution %s is also in %s; remove one, or rename it", name, first.path))
		}
		if field := misplacedField(req); field != "" {
			return nil, inFile(path, rpcerr.Invalid(field, "a distribution in a set cannot have its own %s", field))
		}
		byName[name] = &distributionFile{path: path, req: withOptions(req, set.Options)}
	}
	return inOrder(byName), nil
}

// misplacedField names a field that only an apply by itself can have, or returns nothing.
func misplacedField(req *towlinev1.ApplyDistributionRequest) string {
	for field := range req.ProtoReflect().Range {
		if name := string(field.Name()); !slices.Contains(fieldsOfFiles, name) {
			return name
		}
	}
	return ""
}

var fieldsOfFiles = []string{"name", "labels", "spec", "manifests", "overrides", "allow_empty"}

func withOptions(req *towlinev1.ApplyDistributionRequest, options *towlinev1.SetOptions) *towlinev1.ApplyDistributionRequest {
	return &towlinev1.ApplyDistributionRequest{
		Name:         req.GetName(),
		Labels:       req.GetLabels(),
		Spec:         req.GetSpec(),
		Manifests:    req.GetManifests(),
		Overrides:    req.GetOverrides(),
		AllowEmpty:   req.GetAllowEmpty(),
		Note:         options.GetNote(),
		MaxRemovals:  options.GetMaxRemovals(),
		IgnoreWindow: options.GetIgnoreWindow(),
		Source:       options.GetSource(),
	}
}

// inOrder puts each distribution after those that it depends on, and otherwise goes by name. A cycle is refused later.
func inOrder(byName map[string]*distributionFile) (ordered []*distributionFile) {
	var all []*distributionFile
	for _, file := range byName {
		all = append(all, file)
	}
	slices.SortFunc(all, func(a, b *distributionFile) int { return strings.Compare(a.req.GetName(), b.req.GetName()) })

	seen := map[*distributionFile]bool{}
	var visit func(*distributionFile)
	visit = func(file *distributionFile) {
		if file == nil || seen[file] {
			return
		}
		seen[file] = true
		for _, name := range slices.Sorted(slices.Values(file.req.GetSpec().GetDependsOn())) {
			visit(byName[name])
		}
		ordered = append(ordered, file)
	}
	for _, file := range all {
		visit(file)
	}
	return ordered
}

// fileError is a refusal that names the file which it is about. It keeps the code and the details.
type fileError struct {
	path string
	err  error
}

// inFile adds a file's name to a refusal, and leaves any other error as it is.
func inFile(path string, err error) error {
	if _, isStatus := status.FromError(err); err == nil || !isStatus {
		return err
	}
	return fileError{path, err}
}

func (e fileError) Error() string { return e.GRPCStatus().Err().Error() }
func (e fileError) Unwrap() error { return e.err }

func (e fileError) GRPCStatus() *status.Status {
	refusal := status.Convert(e.err).Proto()
	if !strings.HasPrefix(refusal.GetMessage(), e.path+":") {
		refusal.Message = e.path + ": " + refusal.GetMessage()
	}
	return status.FromProto(refusal)
}
