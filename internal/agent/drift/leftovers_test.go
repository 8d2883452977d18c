package drift

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// Fields, as FieldsV1.
const (
	fieldA   = `{"f:data":{"f:a":{}}}`
	fieldsAB = `{"f:data":{"f:a":{},"f:b":{}}}`
	port80   = `{"f:ports":{"k:{\"port\":80}":{".":{},"f:port":{}}}}`
	port81   = `{"f:ports":{"k:{\"port\":81}":{".":{},"f:port":{}}}}`
	theList  = `{"f:list":{}}`
	byHTTP   = `{"f:spec":{"f:probe":{"f:http":{"f:port":{}}}}}`
	byTCP    = `{"f:spec":{"f:probe":{"f:tcp":{".":{},"f:port":{}}}}}`
)

func pathsOf(set *fieldpath.Set) string { return strings.Join(strings.Fields(set.String()), " ") }

func TestLeftovers(t *testing.T) {
	for _, c := range []struct {
		name, had, want, live, other string
		ignored                      []string
		left                         string
	}{
		{"changed by hand, and dropped", fieldA, "{}", "data: {a: z}", updated("kubectl", fieldA), nil, ".data.a"},
		{"changed by hand, and still wanted", fieldA, "data: {a: x}", "data: {a: z}", updated("kubectl", fieldA), nil, ""},
		{"changed by hand, beside an addition", fieldA, "{}", "data: {a: z, b: z}", updated("kubectl", fieldsAB), nil, ".data.a"},
		{"added by hand", "{}", "{}", "data: {a: z}", updated("kubectl", fieldA), nil, ""},
		{"ceded to a controller", fieldA, "{}", "data: {a: z}", updated("operator", fieldA), nil, ""},
		{"ignored", fieldA, "{}", "data: {a: z}", updated("kubectl", fieldA), []string{"/data/*"}, ""},
		{"a list that was appended to", theList, "{}", "list: [a, b]", updated("platform", theList), nil, ".list"},
		{"an item with a new key", port80, "ports: [{port: 80}]", "ports: [{port: 81}]", updated("kubectl", port81), nil, ".ports[port=81]"},
		{"an item more", port80, "ports: [{port: 80}]", "ports: [{port: 80}, {port: 81}]", updated("kubectl", port81), nil, ""},
		{"a controller's item", port80, "ports: [{port: 80}]", "ports: [{port: 81}]", updated("operator", port81), nil, ""},
		{"an ignored item", port80, "ports: [{port: 80}]", "ports: [{port: 81}]", updated("kubectl", port81), []string{"/ports/0/port"}, ""},
		{
			"a volume's source swapped", `{"f:volumes":{"k:{\"name\":\"v\"}":{"f:emptyDir":{}}}}`,
			"volumes: [{name: v}]", "volumes: [{name: v, nfs: {}}]",
			updated("kubectl", `{"f:volumes":{"k:{\"name\":\"v\"}":{"f:nfs":{}}}}`), nil, `.volumes[name="v"].nfs`,
		},
		{"a probe swapped, and dropped", byHTTP, "spec: {}", "spec: {probe: {tcp: {port: 1}}}", updated("kubectl", byTCP), nil, ".spec.probe"},
	} {
		write := Write{Manager: FieldManager, Want: decode(t, c.want), Had: fieldSet([]byte(c.had)), Ignored: c.ignored}
		if got := pathsOf(write.Leftovers(liveObject(t, c.live, c.other))); got != c.left {
			t.Errorf("%s: got %q, want %q", c.name, got, c.left)
		}
	}
}

func TestWhatTheWriteItselfRemovedIsNoSignOfAChangeByHand(t *testing.T) {
	written := liveObject(t, "ports: [{port: 81}]", updated("kubectl", port81))
	write := Write{Manager: FieldManager, Want: decode(t, "{}"), Had: fieldSet([]byte(port80))}
	if got := pathsOf(write.After().Leftovers(written)); got != "" {
		t.Errorf("a port that was merely added goes: %s", got)
	}
}

func TestADuplicateBlamesOnlyTheItemThatCollides(t *testing.T) {
	const both = `{"f:ports":{"k:{\"port\":81}":{".":{},"f:name":{}},"k:{\"port\":82}":{".":{},"f:name":{}}}}`
	live := liveObject(t, "ports: [{port: 81, name: web}, {port: 82, name: debug}]", updated("vi", both))
	write := Write{Manager: FieldManager, Want: decode(t, "ports: [{port: 80, name: web}]")}
	causes := []metav1.StatusCause{{Type: metav1.CauseTypeFieldValueDuplicate, Field: "ports[1].name"}}
	if got := pathsOf(write.Obstacles(live, causes)); got != ".ports[port=81]" {
		t.Errorf("got %q", got)
	}
}

func TestObstacles(t *testing.T) {
	const wantHTTP, liveTCP = "spec: {probe: {http: {port: 1}}}", "spec: {probe: {tcp: {port: 1}, period: 3}}"
	for _, c := range []struct{ name, field, want, live, managed, obstacles string }{
		{"a default that is named", "spec.probe.tcp", wantHTTP, liveTCP, applied("towline", "{}"), ".spec.probe.tcp"},
		{"the newcomer is named", "spec.probe.http", wantHTTP, liveTCP, updated("vi", byTCP), ".spec.probe.tcp"},
		{"their parent is named", "spec.probe", wantHTTP, liveTCP, updated("kubectl", byTCP), ".spec.probe.tcp"},
		{"it goes anyway", "spec.probe.tcp", wantHTTP, liveTCP, applied("towline", byTCP), ""},
		{"an item", "ports[1].name", "ports: [{port: 80}]", "ports: [{port: 81}]", updated("kubectl", port81), ".ports[port=81]"},
		{"a controller's item", "ports[1].name", "ports: [{port: 80}]", "ports: [{port: 81}]", updated("operator", port81), ""},
		{"the manifest has it", "ports[0].name", "ports: [{port: 81}]", "ports: [{port: 81}]", updated("vi", port81), ""},
		{"no field is named", "", wantHTTP, liveTCP, updated("kubectl", byTCP), ""},
	} {
		write := Write{Manager: FieldManager, Want: decode(t, c.want)}
		got := pathsOf(write.Obstacles(liveObject(t, c.live, c.managed), []metav1.StatusCause{{Field: c.field}}))
		if got != c.obstacles {
			t.Errorf("%s: got %q, want %q", c.name, got, c.obstacles)
		}
	}
}

func TestWhatIsAppendedTo(t *testing.T) {
	for _, c := range []struct {
		want, live, manager string
		differs             bool
	}{
		{"list: [a, b]", "list: [a, p, b]", "platform", false},
		{"list: [a, b]", "list: [a, b, p]", "kubectl-edit", true},
		{"list: [a, b]", "list: [a, p]", "platform", true},
		{"list: [a, b]", "list: [b, a, p]", "platform", true},
		{"list: {}", "list: {expressions: [p]}", "platform", false},
		{"list: {labels: {a: b}}", "list: {labels: {a: b}, expressions: [p]}", "platform", false},
		{"list: {labels: {a: b}}", "list: {expressions: [p]}", "platform", true},
		{"list: {labels: {a: b}}", "list: {labels: {a: b, c: d}, expressions: [p]}", "platform", true},
		{"list: [a]", "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, list: [a, p]}", "platform", true},
	} {
		got := differences(decode(t, c.want), liveObject(t, c.live, updated(c.manager, theList)), fieldSet([]byte(theList)), true)
		if (got != nil) != c.differs {
			t.Errorf("%s by %s against %s: %v", c.live, c.manager, c.want, got)
		}
	}
}

func TestDefaultPullPolicy(t *testing.T) {
	for image, always := range map[string]bool{
		"a": true, "a:latest": true, "host:5000/a": true, "a:latest@sha256:1": true, "a:1": false, "host:5000/a:1": false, "a@sha256:1": false,
	} {
		if got := defaultPullPolicy(image); (got == "Always") != always {
			t.Errorf("%s has the policy %s", image, got)
		}
	}
}
