package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
)

// chart has as many Deployments as its values say, each with a ConfigMap and a Secret.
const chart = `{{- range $i := until (int .Values.parts) }}
{{- $name := printf "%s-%d" $.Release.Name $i }}
---
{apiVersion: v1, kind: Secret, metadata: {name: {{ $name }}}, stringData: {password: {{ randAlphaNum 24 | quote }}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: {{ $name }}}
data:
  settings: |
    {{- range $key := until 30 }}
    option_{{ $key }} = {{ printf "%s%d" $name $key | sha1sum }}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  selector: {matchLabels: {app: {{ $name }}}}
  template:
    metadata: {labels: {app: {{ $name }}}}
    spec:
      containers:
        - name: app
          image: {{ $.Values.image }}
          envFrom: [{secretRef: {name: {{ $name }}}}, {configMapRef: {name: {{ $name }}}}]
{{- end }}
`

// helmRow reads a release's three revisions, each of which gw rewrites without its secrets.
func helmRow(b *bench) {
	w := b.newDaemon("", "").start().newWorkplace(0)
	outside := w.addCluster()
	for name, text := range map[string]string{
		"Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}", "values.yaml": "image: shop:1", "templates/all.yaml": chart,
	} {
		writeFile(filepath.Join(w.folder, "chart", name), text)
	}
	const revisions = 3
	for i, parts := range []int{b.scaled(4), b.scaled(40)} {
		release := fmt.Sprint("shop", i)
		for range revisions {
			output(outside("helm", "upgrade", "--install", release, "./chart", "--set", fmt.Sprint("parts=", parts)))
		}
		calls := b.scaled(3)
		script := fmt.Sprintf(`for _ in {1..%d}; do [ "$(helm history %s | grep -c shop-1.0.0)" = %d ]; done`, calls, release, revisions)
		timed := func(admits int, command func(...string) *exec.Cmd) side {
			return func() sample {
				w.admitted.Add(uint64(admits))
				return sample{median: timeInShell(command, script) / float64(calls)}
			}
		}
		// Helm asks for the server's version first.
		sides := b.alternate(timed(2*calls, w.sealed), timed(0, outside))
		b.report(line{what: fmt.Sprintf("`helm history` of a release of %d objects", 3*parts), unit: milliseconds, gw: sides[0].each(latency), baseline: sides[1].each(latency), target: atMost(1.2)})
	}
}
