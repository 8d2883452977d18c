package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	towlinev1 "github.com/towline-io/towline/gen/towline/v1"
	"github.com/towline-io/towline/pkg/client"
	"github.com/towline-io/towline/test/bed/sim"
)

var configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("the error is %v, want %v", err, want)
	}
}

func errorOf[T any](_ T, err error) error { return err }

// tagged runs work, and returns the function that counts the goroutines from it that are in the SDK or in an informer.
func tagged(t *testing.T, work func(context.Context)) (count func() int) {
	pprof.Do(t.Context(), pprof.Labels("test", t.Name()), work)
	return func() (count int) {
		var dump strings.Builder
		check(t, pprof.Lookup("goroutine").WriteTo(&dump, 1))
		_, stacks, _ := strings.Cut(dump.String(), "\n")
		for stack := range strings.SplitSeq(stacks, "\n\n") {
			if strings.Contains(stack, `"`+t.Name()+`"`) && (strings.Contains(stack, "pkg/client.") || strings.Contains(stack, "k8s.io/")) {
				same, _, _ := strings.Cut(stack, " ")
				n, _ := strconv.Atoi(same)
				count += n
			}
		}
		return count
	}
}

func TestErrorsAreForErrorsIs(t *testing.T) {
	t.Parallel()
	f, ctx := newFleet(t), t.Context()
	f.towline("create cluster away")
	f.connect(f.simulate("busy"))
	f.towline("set cluster busy --mode maintenance")
	f.connect(sim.New("new", f.hub.Address, f.token("--require-approval")))
	f.join(shared(t), "closed", "--tunnel", "off")
	kinds := map[string]error{
		"nowhere": client.ErrClusterUnknown,
		"away":    client.ErrClusterOffline,
		"busy":    client.ErrClusterInMaintenance,
		"new":     client.ErrClusterPending,
		"closed":  client.ErrTunnelOff,
	}
	for name := range kinds {
		_, err := f.api.RESTConfig(ctx, name)
		for other, kind := range kinds {
			equal(t, fmt.Sprintf("whether %q is %q", err, kind), errors.Is(err, kind), name == other)
		}
	}
	create := func(api *client.Client, name string) error {
		return errorOf(api.Clusters.CreateCluster(ctx, &towlinev1.CreateClusterRequest{Cluster: &towlinev1.Cluster{Name: name}}))
	}
	is(t, create(f.api, "away"), client.ErrAlreadyExists)
	is(t, create(f.api, "A B"), client.ErrInvalid)
	is(t, create(f.newUser("ann --role viewer").api, "b"), client.ErrPermissionDenied)
	is(t, errorOf(f.api.Clusters.DeleteCluster(ctx, &towlinev1.DeleteClusterRequest{Name: "away", Etag: "old"})), client.ErrConflict)
	is(t, errorOf(f.api.Forward(ctx, "nowhere", "db")), client.ErrNotFound)
	watching, cancel := context.WithCancel(ctx)
	defer cancel()
	for _, err := range f.api.WatchClusters(watching, &towlinev1.WatchClustersRequest{}) {
		cancel()
		if err != nil {
			is(t, err, context.Canceled)
		}
	}
	f.hub.Kill()
	is(t, create(f.api, "b"), client.ErrUnavailable)
	is(t, f.api.RunPerCluster(ctx, "", nil), client.ErrUnavailable)
}

func TestClientsOutlastAReconnectARestartAndANewToken(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t), t.Context()
	s.kubectl("", "create", "namespace", s.ns)
	config, err := client.LoadConfig(s.newUser("ci --role editor").config)
	check(t, err)
	tokenFile := writeTemp(t, "token", config.Token+"\n")
	first := strings.Split(config.Token, "_")[1]
	config.Token, config.TokenFile = "", "token"
	data, err := config.Marshal()
	check(t, err)
	configFile := filepath.Join(filepath.Dir(tokenFile), "config.yaml")
	check(t, os.WriteFile(configFile, data, 0o600))
	api := s.as(configFile).api

	rest, err := api.RESTConfig(ctx, s.name)
	check(t, err)
	typed := typedcorev1.NewForConfigOrDie(rest)
	untyped := dynamic.NewForConfigOrDie(rest).Resource(configMaps).Namespace(s.ns)
	source := cache.NewFilteredListWatchFromClient(typed.RESTClient(), "configmaps", s.ns, func(*metav1.ListOptions) {})
	informer := cache.NewSharedInformer(source, &corev1.ConfigMap{}, 0)
	go informer.RunWithContext(ctx)
	cached := api.NewCache()
	defer cached.Close()
	var runs atomic.Int32
	ended := make(chan error, 1)
	go func() {
		ended <- api.RunPerCluster(ctx, "", func(ctx context.Context, _ client.Member) error { runs.Add(1); <-ctx.Done(); return nil })
	}()
	works := func(name string, wantRuns int32) {
		t.Helper()
		eventually(t, "a write", func() (any, bool) {
			_, err := typed.ConfigMaps(s.ns).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
			return err, err == nil
		})
		check(t, errorOf(untyped.Get(ctx, name, metav1.GetOptions{})))
		eventually(t, "the informer and the cache to have "+name, func() (any, bool) {
			_, seen, _ := informer.GetStore().GetByKey(s.ns + "/" + name)
			_, err := cached.Get(ctx, s.name, configMaps, s.ns, name)
			return err, seen && err == nil && runs.Load() >= wantRuns
		})
		equal(t, "the number of runs", runs.Load(), wantRuns)
	}
	works("at-first", 1)
	s.goOffline()
	s.comeBack()
	works("after-a-reconnect", 2)
	s.restart()
	works("after-a-restart", 2)

	check(t, os.WriteFile(tokenFile, nil, 0o600))
	works("while-the-file-is-empty", 2)
	check(t, os.WriteFile(tokenFile, []byte(s.token("--user ci")), 0o600))
	s.towline("delete token " + first)
	works("after-a-new-token", 2)
	s.towline("delete user ci")
	is(t, <-ended, client.ErrUnauthenticated)
	eventually(t, "the cache to give nothing more", func() (any, bool) {
		_, err := cached.Get(ctx, s.name, configMaps, s.ns, "at-first")
		return err, errors.Is(err, client.ErrUnauthenticated)
	})
}

func TestTheCacheStartsAtFirstUseAndStopsWithItsCluster(t *testing.T) {
	t.Parallel()
	s, ctx := newSite(t), t.Context()
	s.ship("app --wait", configMap("a", "1"), strings.Replace(configMap("b", "2"), "name: b", "name: b, labels: {tier: web}", 1))
	api := s.newUser("ann --role viewer").api
	var cached *client.Cache
	goroutines := tagged(t, func(context.Context) { cached = api.NewCache() })
	defer cached.Close()
	get := func(resource schema.GroupVersionResource, name string) (err error) {
		tagged(t, func(ctx context.Context) { _, err = cached.Get(ctx, s.name, resource, s.ns, name) })
		return err
	}
	awaitStop := func(want error) {
		t.Helper()
		eventually(t, "the informers to stop", func() (int, bool) { return goroutines(), goroutines() == 1 })
		is(t, get(configMaps, "a"), want)
	}
	equal(t, "the requests before first use", metric(t, s.hub.Ops, "towline_tunnel_open_requests"), 0)
	check(t, get(configMaps, "a"))
	equal(t, "whether an informer is counted", goroutines() > 2, true)
	equal(t, "whether a missing object is not found", apierrors.IsNotFound(get(configMaps, "c")), true)
	for range 2 {
		found, err := cached.List(ctx, s.name, configMaps, s.ns, labels.SelectorFromSet(labels.Set{"tier": "web"}))
		check(t, err)
		equal(t, "the list", fmt.Sprint(len(found), found[0].GetName()), "1b")
		found[0].SetName("changed")
	}
	equal(t, "the watches", metric(t, s.hub.Ops, "towline_tunnel_open_requests"), 1)

	unknown := get(schema.GroupVersionResource{Group: "apps", Version: "v9", Resource: "deployments"}, "a")
	is(t, unknown, client.ErrUnknownResource)
	equal(t, "whether an unknown resource is taken for a missing object", apierrors.IsNotFound(unknown), false)
	secrets := schema.GroupVersionResource{Version: "v1", Resource: "secrets"}
	equal(t, "whether Secrets are forbidden", apierrors.IsForbidden(get(secrets, "a")), true)

	s.towline("set user ann --role editor")
	eventually(t, "an editor to read Secrets", func() (any, bool) { err := get(secrets, "a"); return err, apierrors.IsNotFound(err) })
	s.towline("set user ann --role viewer")
	eventually(t, "a viewer to lose them", func() (any, bool) { err := get(secrets, "a"); return err, apierrors.IsForbidden(err) })

	s.goOffline()
	awaitStop(client.ErrClusterOffline)
	s.kubectl("", "create", "configmap", "c")
	s.comeBack()
	check(t, get(configMaps, "c"))
	s.towline("set cluster site --mode maintenance")
	awaitStop(client.ErrClusterInMaintenance)
	s.towline("set cluster site --mode active")
	check(t, get(configMaps, "a"))
	s.towline("delete cluster site")
	awaitStop(client.ErrClusterUnknown)
	cached.Close()
	equal(t, "the goroutines after Close", goroutines(), 0)
	is(t, get(configMaps, "a"), client.ErrCacheClosed)
}

func TestAReplacedClusterGetsANewRunAndNoGoroutineOutlivesIt(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	s, other := f.join(shared(t), "site"), ownMember(t, 0)
	seen := make(chan string, 10)
	goroutines := tagged(t, func(ctx context.Context) {
		go func() {
			_ = f.api.RunPerCluster(ctx, "", func(ctx context.Context, member client.Member) error {
				core := typedcorev1.NewForConfigOrDie(member.Config)
				onlyKubeSystem := func(options *metav1.ListOptions) { options.FieldSelector = "metadata.name=kube-system" }
				source := cache.NewFilteredListWatchFromClient(core.RESTClient(), "namespaces", "", onlyKubeSystem)
				informer := cache.NewSharedInformer(source, &corev1.Namespace{}, 0)
				report := func(object any) { seen <- string(object.(*corev1.Namespace).UID) }
				_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: report})
				informer.RunWithContext(ctx)
				return err
			})
		}()
	})
	equal(t, "the first cluster", <-seen, s.uid("namespace/kube-system"))
	s = f.join(other, "site", "--replace")
	equal(t, "the second cluster", <-seen, s.uid("namespace/kube-system"))
	equal(t, "whether an informer is counted", goroutines() > 3, true)
	f.towline("delete cluster site")
	eventually(t, "only the watch to be left", func() (int, bool) { return goroutines(), goroutines() == 1 })
}

func TestAFailedRunStartsAgainAtThePaceThatIsAsked(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	f.join(shared(t), "site")
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	var runs atomic.Int32
	_ = f.api.RunPerCluster(ctx, "", func(context.Context, client.Member) error {
		if runs.Add(1) == 30 { // At the default pace, that would take twenty minutes.
			cancel()
		}
		return errors.New("it has failed")
	}, client.WithBackoff(time.Millisecond, 2*time.Millisecond))
	equal(t, "the number of runs", runs.Load(), 30)
}
