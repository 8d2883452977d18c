package images

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"sync"

	utiljson "k8s.io/apimachinery/pkg/util/json"

	"github.com/towline-io/towline/internal/hub/content"
	"github.com/towline-io/towline/internal/manifest"
)

const (
	// maxCatalogImages is how many images of one content are listed. Any others are unknown.
	maxCatalogImages = 10_000
	// maxObjects is how many objects are named for one image.
	maxObjects = 5
	// maxCacheBytes bounds the cache of indexes, and that of objects.
	maxCacheBytes = 8 << 20
	// costPerEntry is about the memory of an entry of the cache, or of a use, without its text.
	costPerEntry = 160
)

// catalog is the images of one object, or of all that an index lists. Once it is in the cache, it does not change.
type catalog struct {
	uses []use
	// paths has those of the placeholders in the images.
	paths []string
	// incomplete says why there may be other images, if there may.
	incomplete string
}

const (
	whyDamaged = "the hub no longer has all of the manifests that the cluster may run"
	whyTooMany = "the distribution has over 10,000 images, and the hub lists no more"
)

func (c *catalog) size() int {
	size := costPerEntry + len(c.incomplete)
	for _, u := range c.uses {
		size += costPerEntry + len(u.image)
		for _, object := range u.objects {
			size += len(object)
		}
	}
	return size
}

// cache has catalogs by key. When it is full it starts again, empty.
type cache struct {
	maxBytes int

	mu       sync.Mutex
	catalogs map[string]*catalog
	bytes    int
}

func (c *cache) get(key []byte) *catalog {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.catalogs[string(key)]
}

func (c *cache) put(key []byte, found *catalog) {
	c.mu.Lock()
	defer c.mu.Unlock()
	size := len(key) + found.size()
	if c.catalogs == nil || c.bytes+size > c.maxBytes {
		c.catalogs = map[string]*catalog{}
		c.bytes = 0
	}
	c.catalogs[string(key)] = found
	c.bytes += size
}

// catalogOf returns the images of the content with an index. Reading that takes one of a user's places in the budget.
func (s *Service) catalogOf(ctx context.Context, user string, index []byte) (*catalog, error) {
	found := s.indexes.get(index)
	if found != nil {
		return found, nil
	}
	err := s.budget.Work(ctx, user, func(ctx context.Context) (err error) {
		found, err = s.readIndex(s.content.Blobs(ctx, s.db.Reader), index)
		return err
	})
	if err != nil {
		return nil, err
	}
	if found.incomplete != whyDamaged { // An apply may bring a missing blob back.
		s.indexes.put(index, found)
	}
	return found, nil
}

func (s *Service) readIndex(blobs *content.Blobs, index []byte) (*catalog, error) {
	digests, err := blobs.ListedIn(index)
	if content.IsDamaged(err) {
		return &catalog{incomplete: whyDamaged}, nil
	}
	if err != nil {
		return nil, err
	}
	all := merger{places: map[string]int{}}
	for _, digest := range digests {
		object, err := s.readObject(blobs, digest)
		if content.IsDamaged(err) {
			all.incomplete = whyDamaged
			continue
		}
		if err != nil {
			return nil, err
		}
		for _, u := range object.uses {
			all.add(u)
		}
	}
	return &catalog{uses: all.uses, paths: placeholderPaths(all.uses), incomplete: all.incomplete}, nil
}

func (s *Service) readObject(blobs *content.Blobs, digest []byte) (*catalog, error) {
	if found := s.objects.get(digest); found != nil {
		return found, nil
	}
	data, err := blobs.Get(digest)
	if err != nil {
		return nil, err
	}
	found := &catalog{}
	if mayHaveImages(data) {
		if err := blobs.Borrow(manifest.SizeOf(data).Cost()); err != nil {
			return nil, err
		}
		var object map[string]any
		if err := utiljson.Unmarshal(data, &object); err != nil {
			return nil, err
		}
		found.uses = usesOf(object)
	}
	s.objects.put(digest, found)
	return found, nil
}

// mayHaveImages spares the decoding of most objects, and of CRDs, which are the largest. The JSON has its keys in order.
func mayHaveImages(data []byte) bool {
	isCRD := bytes.HasPrefix(data, []byte(`{"apiVersion":"apiextensions.k8s.io/`))
	return !isCRD && (bytes.Contains(data, []byte(`"image`)) || bytes.Contains(data, []byte(`Image"`)))
}

// merger collects uses, and makes one of those that have the same image.
type merger struct {
	uses []use
	// places says where in uses each image is.
	places     map[string]int
	incomplete string
}

func (m *merger) add(u use) {
	at, known := m.places[u.image]
	switch {
	case known:
		m.uses[at].merge(u)
	case len(m.uses) == maxCatalogImages:
		m.incomplete = whyTooMany
	default:
		m.places[u.image] = len(m.uses)
		m.uses = append(m.uses, u)
	}
}

func (u *use) merge(other use) {
	u.hook = u.hook && other.hook
	u.keepsOldPods = cmp.Or(u.keepsOldPods, other.keepsOldPods)
	for _, object := range other.objects {
		if len(u.objects) < maxObjects && !slices.Contains(u.objects, object) {
			u.objects = append(slices.Clip(u.objects), object) // Others share the list.
		}
	}
}
