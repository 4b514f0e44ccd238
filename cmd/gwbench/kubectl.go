package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"gw/gateway/kubetest"
)

// addCluster starts an API server, which runs may then read. It returns a maker of commands that reach it without gw.
func (w workplace) addCluster() (outside func(args ...string) *exec.Cmd) {
	dir := w.b.folder()
	w.b.cleanup(must(kubetest.Start(dir)).Close)
	outside = func(args ...string) *exec.Cmd {
		return w.command(append([]string{"env", "KUBECONFIG=" + filepath.Join(dir, "admin.yaml")}, args...)...)
	}
	output(outside(w.gw, "services", "add", "kube://admin"))
	return outside
}

func kubectlRow(b *bench) {
	w := b.newDaemon("", "").start().newWorkplace(0)
	outside := w.addCluster()
	objects := b.scaled(400) // kubectl asks for 500 at a time.
	var manifest strings.Builder
	for namespace, size := range map[string]int{"default": smallReply, "kube-public": 10 * smallReply} {
		for i := range objects {
			fmt.Fprintf(&manifest, "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: map-%d, namespace: %s}, data: {text: %s}}\n", i, namespace, strings.Repeat("x", size))
		}
	}
	writeFile(filepath.Join(w.folder, "maps.yaml"), manifest.String())
	output(outside("kubectl", "create", "-f", "maps.yaml"))
	// Outside, discovery is cached from here on. Each run makes its two requests once.
	output(outside("kubectl", "get", "configmaps"))

	calls := max(1, b.scaled(5))
	for _, work := range [][2]string{
		{"`kubectl get` of one object", "map-0"},
		{fmt.Sprintf("the same of %d, as JSON", objects), "-o json"},
		{"the same, each ten times as large", "-o json -n kube-public"},
	} {
		script := fmt.Sprintf("for _ in {1..%d}; do kubectl get configmaps %s >/dev/null; done", calls, work[1])
		sides := b.alternate(func() sample {
			w.admitted.Add(uint64(2 + calls))
			return sample{median: timeInShell(w.sealed, script) / float64(calls)}
		}, func() sample { return sample{median: timeInShell(outside, script) / float64(calls)} })
		b.report(line{what: work[0], unit: milliseconds, gw: sides[0].each(latency), baseline: sides[1].each(latency), target: atMost(1.2)})
	}
}
