package images

import (
	"context"
	"fmt"
	"strconv"

	storev1 "github.com/towline-io/towline/gen/towline/store/v1"
	"github.com/towline-io/towline/internal/manifest"
)

// maxMatchedBytes bounds what one listing remembers, in case every cluster has other values.
const maxMatchedBytes = 2 << 20

// match returns the images of some content that the search finds, with their placeholders replaced.
// It also returns those whose placeholders cannot be replaced, since they may be any image.
func (l *listing) match(ctx context.Context, distribution string, content *storev1.RunningContent) (*catalog, error) {
	if len(content.GetDigest()) == 0 {
		return l.matchRevision(ctx, distribution, content.GetRevision())
	}
	all, err := l.remember("all "+string(content.GetDigest()), func() (*catalog, error) {
		return l.catalogOf(ctx, l.User, content.GetDigest())
	})
	if err != nil {
		return nil, err
	}
	return l.remember(matchKey(content, all.paths), func() (*catalog, error) { return l.search.in(all, content), nil })
}

// matchKey is the same for contents whose images come to the same.
func matchKey(content *storev1.RunningContent, paths []string) string {
	key := "found " + string(content.GetDigest())
	if !content.GetSubstitute() {
		return key
	}
	for _, path := range paths {
		key += " "
		if value := content.GetValues()[path]; value != nil {
			key += strconv.Quote(manifest.Format(value))
		}
	}
	return key
}

func (s search) in(all *catalog, content *storev1.RunningContent) *catalog {
	found := merger{places: map[string]int{}, incomplete: all.incomplete}
	for _, u := range all.uses {
		if content.GetSubstitute() {
			u.image = substitute(u.image, content.GetValues())
		}
		switch {
		case u.image == "":
		case hasPlaceholder(u.image) || s.matches(u.image):
			found.add(u)
		case found.incomplete == "":
			found.incomplete = s.doubt(u)
		}
	}
	return &catalog{uses: found.uses, incomplete: found.incomplete}
}

// matchRevision is match for all that a revision comes to on any cluster, with no placeholder replaced.
func (l *listing) matchRevision(ctx context.Context, distribution string, revision int64) (*catalog, error) {
	return l.remember(fmt.Sprint("revision ", revision, " of ", distribution), func() (*catalog, error) {
		variants, err := l.db.VariantsOf(ctx, distribution, revision)
		if err != nil {
			return nil, err
		}
		if len(variants) == 0 {
			return &catalog{incomplete: whyDamaged}, nil
		}
		return l.matchVariants(ctx, distribution, variants)
	})
}

func (l *listing) matchVariants(ctx context.Context, distribution string, variants []*storev1.Variant) (*catalog, error) {
	all := merger{places: map[string]int{}}
	for _, variant := range variants {
		if len(variant.GetContent()) == 0 {
			continue // It has a problem, so no cluster has it.
		}
		found, err := l.match(ctx, distribution, &storev1.RunningContent{Digest: variant.GetContent()})
		if err != nil {
			return nil, err
		}
		for _, u := range found.uses {
			all.add(u)
		}
		if found.incomplete != "" {
			all.incomplete = found.incomplete
		}
	}
	return &catalog{uses: all.uses, incomplete: all.incomplete}, nil
}

func (l *listing) remember(key string, find func() (*catalog, error)) (*catalog, error) {
	if found := l.matched.get([]byte(key)); found != nil {
		return found, nil
	}
	found, err := find()
	if err != nil {
		return nil, err
	}
	l.matched.put([]byte(key), found)
	return found, nil
}
