package kube

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"gw/channels/redact"
)

func TestRequestsAreReadAsTheServerReadsThem(t *testing.T) {
	for request, want := range map[string]string{
		"GET /apis/apps/v1":                                        "",
		"GET /api/v1/pods":                                         "list pods",
		"GET /api/v1/pods?watch=":                                  "watch pods",
		"GET /api/v1/pods?watch=FALSE&watch=1":                     "list pods",
		"GET /api/v1/pods?fieldSelector=a=b,metadata.name%3D%3Dx":  "list pods name=x",
		"GET /api/v1/pods?fieldSelector=metadata.name!=x":          "list pods",
		"GET /api/v1/namespaces/a":                                 "get namespaces namespace=a name=a",
		"PUT /api/v1/namespaces/a/finalize":                        "update namespaces/finalize namespace=a name=a",
		"GET /api/v1/namespaces/watch/secrets/":                    "list secrets namespace=watch",
		"HEAD /api/v1/namespaces/a%2Fsecrets/b?watch=1":            "get secrets namespace=a name=b",
		"GET /api/v1/watch/namespaces/a/secrets/b":                 "watch secrets namespace=a name=b",
		"POST /api/v1/proxy/nodes/a/run/x":                         "proxy nodes name=a",
		"DELETE /apis/batch/v1/namespaces/a/jobs":                  "deletecollection jobs.batch namespace=a",
		"PATCH /apis/apps/v1/namespaces/a/deployments/b/scale":     "patch deployments.apps/scale namespace=a name=b",
		"DELETE /api/v1/namespaces/a%20name=other/configmaps/real": "delete configmaps namespace=a%20name=other name=real",
	} {
		method, target, _ := strings.Cut(request, " ")
		if got := Parse(method, target).String(); got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func field(number protowire.Number, parts ...string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
}

func TestTheNameInABodyIsTheOneThatTheServerTakes(t *testing.T) {
	for body, want := range map[string]string{
		`{"metadata": {"name": "first", "name": "real", "Name": "decoy"}, "Metadata": {"name": "decoy"}}`:          "real",
		`{"metadata": {"generateName": "job-"}}`:                                                                   "job-*",
		"metadata:\n  name: real\n":                                                                                "real",
		"k8s\x00" + field(2, field(1, field(1, "first")), field(1, field(1, "real")), field(1, field(3, "space"))): "real",
		"k8s\x00\x12\xff": "",
	} {
		if got := NameIn([]byte(body)); got != want {
			t.Errorf("%q: got %q, want %q", body, got, want)
		}
	}
}

// stored is a Secret as Helm writes it.
func stored(release map[string]any) string {
	var packed bytes.Buffer
	packer := gzip.NewWriter(&packed)
	_ = json.NewEncoder(packer).Encode(release)
	packer.Close()
	text, _ := json.Marshal(map[string]any{"type": releaseType, "data": map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, packed.Bytes())}})
	return string(text)
}

func rewrite(body string) ([]byte, error) {
	redactor := redact.New()
	redactor.Add([]byte("a-secret-of-gws-own"))
	releases := &Releases{Redactor: redactor, Reserve: func(int) error { return nil }}
	rewritten, err := releases.Rewrite(&http.Response{StatusCode: http.StatusOK}, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(rewritten)
}

func TestAReleaseLosesEverySpellingOfASecret(t *testing.T) {
	for _, manifest := range []string{
		"kind: Secret\nstringData: {a: HIDDEN}",
		"# was HIDDEN\r\nkind: 'Secret'\r\nstringData:\r\n  a: |\r\n    HIDDEN\r\n",
		`{"kind": "Secre\x74", "stringData": {"a": "HIDDEN"}}`,
		"kind: List\nitems:\n- kind: Secret\n  stringData: {1: HIDDEN}",
		"kind: SecretList\nitems:\n- stringData: {a: HIDDEN}",
		"x: &all {kind: Secret, stringData: {a: HIDDEN}}\n<<: *all",
		"kind: Secret\n1: odd\nstringData: {a: HIDDEN}",
		"kind: Secret\nstringData: {a: HIDDEN, a: twice}",
		"kind: Secret\nstringData: [HIDDEN",
		"# kind: Secret\n# stringData: {a: HIDDEN}",
		"kind: Service # HIDDEN",
		"kind: Secret\nmetadata: {annotations: {kubectl.kubernetes.io/last-applied-configuration: HIDDEN}}",
	} {
		manifest = "---\n# Source: a.yaml\n" + manifest + "\n---\nkind: ConfigMap\ndata: {colour: green, token: a-secret-of-gws-own}\n"
		body, err := rewrite(stored(map[string]any{
			"manifest": manifest, "hooks": []any{map[string]any{"manifest": manifest}}, "later": "HIDDEN",
			"config": map[string]any{"list": []any{"HIDDEN", "green", true, 987654}}, "info": map[string]any{"description": "use HIDDEN or 987654"},
			"chart": map[string]any{"values": map[string]any{"a": "HIDDEN"}, "files": []any{"HIDDEN"}, "templates": []any{"HIDDEN"}},
		}))
		var got secret
		if err != nil || json.Unmarshal(body, &got) != nil {
			t.Fatalf("%q: %s, %v", manifest, body, err)
		}
		text, _ := base64.StdEncoding.DecodeString(string(got.Data.Release))
		for part, want := range map[string]bool{"HIDDEN": false, "987654": false, "gws-own": false, `"green",true`: true, "colour: green": true, "# Source: a.yaml": true} {
			if bytes.Contains(text, []byte(part)) != want {
				t.Errorf("%q: has %q is not %v in %s", manifest, part, want, text)
			}
		}
	}
}

func TestARunCannotTellASecretFromTheRestOfItsRelease(t *testing.T) {
	r := release{
		Manifest: "kind: Secret\nstringData: {url: 'db://shop:postgres@db'}\n---\nkind: Pod\nspec: {image: postgres}\n",
		Config:   map[string]any{"password": "postgres"},
		// A template can look up any Secret and encode any value, and a failed patch quotes the live object.
		Info: map[string]any{"notes": "Log in with HIDDEN", "description": `cannot patch "db" with kind Secret: {"data":{"a":"HIDDEN"}}`},
	}
	r.withhold()
	const want = `map[password:gw-withheld] map[description:cannot patch "db" with kind Secret gw-withheld notes:gw-withheld]`
	if got := fmt.Sprint(r.Config, r.Info); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnIndexFindsWhatAScanDoes(t *testing.T) {
	s := searched{text: []byte("image: shop:1")}
	for i := range maxScans {
		if !s.contains("shop:1") || s.contains("shop:2") {
			t.Fatalf("wrong after %d searches", 2*i)
		}
	}
}

func TestAListKeepsOnlyReleasesAndItsPlace(t *testing.T) {
	other := `{"type": "Opaque", "metadata": {"name": "HIDDEN"}, "data": {"release": "HIDDEN=="}}`
	list := fmt.Sprintf(`{"items": [%s, %s, %[1]s, %s], "metadata": {"continue": "next"}}`, other, stored(nil), stored(nil))
	body, err := rewrite(list)
	var got struct {
		Items    []secret
		Metadata struct{ Continue string }
	}
	if err != nil || json.Unmarshal(body, &got) != nil || len(got.Items) != 2 || got.Metadata.Continue != "next" || bytes.Contains(body, []byte("HIDDEN")) {
		t.Errorf("got %s, %v", body, err)
	}
	for _, broken := range []string{list[:len(list)-1], list[:200], other, "k8s\x00HIDDEN", ""} {
		if body, err := rewrite(broken); err == nil || strings.Contains(string(body)+err.Error(), "HIDDEN") {
			t.Errorf("%q: got %s, %v", broken, body, err)
		}
	}
}

func TestAWithheldValueIsFoundInsideAReleaseWithNoLabel(t *testing.T) {
	for value, want := range map[string]bool{Withheld: true, "whole": false} {
		body := stored(map[string]any{"a": strings.Repeat("x", 32<<10-18), "b": value})
		var parsed secret
		_ = json.Unmarshal([]byte(body), &parsed)
		for _, body := range []string{body, "k8s\x00" + field(2, field(2, field(2, string(parsed.Data.Release))), field(3, releaseType))} {
			if HoldsWithheld([]byte(body)) != want {
				t.Errorf("%q: want %v", body, want)
			}
		}
	}
}

func FuzzReaders(f *testing.F) {
	for _, seed := range []string{
		"/api/v1/watch/namespaces/a/pods/b/log?watch=1", "k8s\x00" + field(2, field(1, field(1, "a"))), "kind: Secret\ndata: {a: b}",
		`{"items": [` + stored(map[string]any{"hooks": []any{nil}}) + "]}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		request := Parse(http.MethodGet, text)
		if risk := request.Risk(); risk != nil && (risk.Segment < 0 || risk.Segment >= len(request.path)) {
			t.Errorf("segment %d of %q", risk.Segment, request.path)
		}
		request.Towards(strings.Split(text, "/"))
		NameIn([]byte(text))
		Texts([]byte(text))
		HoldsWithheld([]byte(text))
		for _, reply := range []string{text, stored(map[string]any{"manifest": text})} {
			if body, err := rewrite(reply); err == nil && !json.Valid(body) {
				t.Errorf("%q became %s", reply, body)
			}
		}
	})
}
