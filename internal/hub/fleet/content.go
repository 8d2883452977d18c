package fleet

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/internal/hub/store"
	"github.com/towline-io/towline/internal/manifest"
	"github.com/towline-io/towline/internal/protocol/rpcerr"
	"github.com/towline-io/towline/internal/revision"
)

const (
	uploadTTL = time.Hour
	// uploadsPerUser and uploadBytesPerUser bound the disk that uploads take, and have room for all of one request.
	uploadsPerUser, uploadBytesPerUser = 80, 2 * maxRequestBytes
	// maxRequestBytes bounds all the sets of one request together.
	maxRequestBytes = 4 * manifest.MaxBytes
)

// content is the objects and the overrides of a revision.
type content struct {
	recipe *storev1.Recipe
	digest []byte
	// blobs has whatever of it is not stored yet.
	blobs *shelf
}

// Upload stores files for a later request by the same user, and returns the upload's ID.
func (f *Fleet) Upload(ctx context.Context, user string, files []*towlinev1.ManifestFile) (string, error) {
	id := strings.ToLower(rand.Text())
	data, err := proto.Marshal(&towlinev1.Manifests{Files: files})
	if err != nil {
		return "", err
	}
	sealed, err := seal(f.Vault, []byte(id), data)
	if err != nil {
		return "", err
	}
	return id, f.update(ctx, user, false, func(e *edit) error {
		return e.AddUpload(ctx, id, user, sealed, e.now.Add(uploadTTL), uploadsPerUser, uploadBytesPerUser)
	})
}

// files returns the files of a request, which are inline or were uploaded.
func (f *Fleet) files(ctx context.Context, user string, manifests *towlinev1.Manifests) ([]manifest.File, error) {
	if id := manifests.GetUploadId(); id != "" {
		if len(manifests.GetFiles()) > 0 {
			return nil, rpcerr.Invalid("manifests", "give files or an upload, not both")
		}
		sealed, err := f.Store.Upload(ctx, id, user, f.Now())
		if errors.Is(err, store.ErrNotFound) {
			return nil, rpcerr.Invalid("manifests.upload_id", "the upload is not yours, or has expired; upload the files again")
		} else if err != nil {
			return nil, err
		}
		manifests = &towlinev1.Manifests{}
		if err := (&shelf{vault: f.Vault, added: map[string][]byte{id: sealed}}).getMessage([]byte(id), manifests); err != nil {
			return nil, err
		}
	}
	files := make([]manifest.File, len(manifests.GetFiles()))
	for i, file := range manifests.GetFiles() {
		files[i] = manifest.File{Name: cmp.Or(file.GetName(), fmt.Sprintf("file %d", i+1)), Data: file.GetData()}
		if file.GetText() != "" {
			files[i].Data = []byte(file.GetText())
		}
	}
	return files, nil
}

// takeSlot waits until there is room for work on whole sets of manifests.
func (f *Fleet) takeSlot(ctx context.Context) (release func(), err error) {
	select {
	case f.parsing <- struct{}{}:
		return func() { <-f.parsing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func invalidManifest(format string, args ...any) error {
	return rpcerr.New(codes.InvalidArgument, towlinev1.ErrorReason_ERROR_REASON_INVALID_MANIFEST, format, args...)
}

// prepare reads the manifests and the overrides of a request, or returns nil if it has none. It is
// slow, so it happens outside any transaction.
func (f *Fleet) prepare(ctx context.Context, user string, req *towlinev1.ApplyDistributionRequest) (*content, error) {
	if req.GetManifests() == nil {
		return nil, nil
	}
	release, err := f.takeSlot(ctx)
	if err != nil {
		return nil, err
	}
	defer release()
	c, room := &content{recipe: &storev1.Recipe{}, blobs: newShelf(ctx, f.Store.Reader, f.Vault)}, maxRequestBytes
	read := func(what string, manifests *towlinev1.Manifests) (*storev1.ObjectSet, error) {
		files, err := f.files(ctx, user, manifests)
		if err != nil {
			return nil, err
		}
		objects, err := manifest.Parse(files, req.GetSpec().GetNamespace())
		for _, object := range objects {
			room -= len(object.JSON)
		}
		switch {
		case err != nil:
			return nil, invalidManifest("%v", err)
		case room < 0:
			return nil, invalidManifest("the manifests and those of the overrides are over the limit of 128 MiB together; use patches, or several distributions")
		case len(objects) == 0 && !req.GetAllowEmpty():
			return nil, emptyManifests(what, req.GetName())
		}
		return revision.Store(objects, c.blobs)
	}
	if c.recipe.Base, err = read("the manifests", req.GetManifests()); err != nil {
		return nil, err
	}
	for i, given := range req.GetOverrides() {
		field, override := fmt.Sprintf("overrides[%d]", i), &storev1.Override{ClusterSelector: given.GetClusterSelector()}
		if given.GetManifests() != nil {
			if override.Objects, err = read("the manifests of "+field, given.GetManifests()); err != nil {
				return nil, err
			}
		}
		if given.GetPatch() != "" {
			if override.Patch, override.Target, err = revision.ReadPatch(given.GetPatch(), given.GetTarget()); err != nil {
				return nil, rpcerr.Invalid(field+".patch", "%s: %v", field, err)
			}
		}
		c.recipe.Overrides = append(c.recipe.Overrides, override)
	}
	c.digest, err = c.blobs.putMessage(c.recipe)
	return c, err
}

func emptyManifests(what, name string) error {
	return rpcerr.New(codes.InvalidArgument, towlinev1.ErrorReason_ERROR_REASON_EMPTY_MANIFESTS,
		"%s hold no object, which would prune all of %s; check the source, or add --allow-empty", what, name)
}

// storedContent returns the content of a distribution's newest revision.
func storedContent(blobs *shelf, dist *store.Distribution) (*content, error) {
	c := &content{recipe: &storev1.Recipe{}, digest: dist.Content, blobs: blobs}
	if dist.Content == nil {
		return c, nil
	}
	return c, blobs.getMessage(dist.Content, c.recipe)
}

// review refuses content that cannot go with a spec, and warns of what may be a mistake.
func (c *content) review(spec *towlinev1.DistributionSpec) (warnings []string, _ error) {
	items := revision.Items(c.recipe)
	matched := func(selector *towlinev1.ObjectSelector) bool {
		return slices.ContainsFunc(items, func(item *storev1.Item) bool { return revision.Key(item).Matches(selector, spec.GetNamespace()) })
	}
	for i, override := range c.recipe.GetOverrides() {
		if target := override.GetTarget(); target != nil && !matched(target) {
			return nil, rpcerr.Invalid(fmt.Sprintf("overrides[%d].target", i), "the target of overrides[%d], %s, is no object of the distribution; check its kind and name",
				i, strings.TrimSpace(target.GetKind()+" "+target.GetName()))
		}
	}
	for i, rule := range spec.GetDrift().GetIgnore() {
		if !matched(rule.GetObjects()) {
			warnings = append(warnings, fmt.Sprintf("drift.ignore[%d] is about no object of the distribution", i))
		}
	}
	if needs := revision.Needs(items...); len(needs) > 0 && !spec.GetSubstitute() {
		warnings = append(warnings, fmt.Sprintf("${cluster.%s} is shipped as it is written, since substitute is off", needs[0].GetPath()))
	}
	if err := revision.CheckPlaceholders(items, spec); err != nil {
		return nil, invalidManifest("%v", err)
	}
	return warnings, nil
}
