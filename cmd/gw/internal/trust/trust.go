// Package trust makes a run's programs trust gw's CA beside whatever the user trusted already. The gateway
// cannot do that alone: it may be another user, and it does not know the caller's variables.
package trust

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"gw/channels/textfile"
	"gw/gateway/localca"
	"gw/janitor/sandbox"
)

// ownFolder is in a sealed run's own /run.
const ownFolder = "/run/gw-run/trust"

// Sealed returns the files that put a CA into the system's trust stores as a sealed run sees them, and sets
// the variables for the clients that use none of those stores. It caches files in kept, a folder that no other live run uses.
func Sealed(ca []byte, env map[string]string, kept string) []sandbox.File {
	var files []sandbox.File
	place := func(name string, content []byte) string {
		files = append(files, sandbox.File{Path: filepath.Join(ownFolder, name), Content: content})
		return filepath.Join(ownFolder, name)
	}
	var named localca.Files
	stores := widener{ca, kept}
	for _, path := range existing(localca.SystemBundles) {
		file, _ := stores.file(path, func(system []byte) []byte { return slices.Concat(system, []byte("\n"), ca) })
		files, named.Bundle = append(files, file), cmp.Or(named.Bundle, path)
	}
	own, extra := usersOwn()
	if len(own) > 0 || named.Bundle == "" {
		system, _ := os.ReadFile(named.Bundle)
		named.Bundle = place("ca-bundle.pem", slices.Concat(system, []byte("\n"), ca, own))
	}
	named.Extra = place("ca.pem", slices.Concat(ca, extra))
	named.Wgetrc = place("wgetrc", localca.Wgetrc(usersWgetrc(), named.Extra))
	maps.Copy(env, named.Env())
	return append(files, stores.javaStores()...)
}

// Unsealed takes a run's variables as the gateway gives them. Where the user has certificates of their own,
// it points the variables at files in the user's cache that hold those too.
func Unsealed(env map[string]string) error {
	named := localca.Files{Bundle: env[localca.BundleVariables[0]], Extra: env[localca.ExtraVariable], Wgetrc: env[localca.WgetrcVariable]}
	if named.Bundle == "" {
		return nil
	}
	own, extra := usersOwn()
	var failures [3]error
	named.Bundle, failures[0] = widen(named.Bundle, own)
	given := named.Extra
	named.Extra, failures[1] = widen(given, extra)
	// The gateway's file names the CA by its own path, which is wrong where its folder is mounted elsewhere.
	published, _ := os.ReadFile(named.Wgetrc)
	if wgetrc := localca.Wgetrc(usersWgetrc(), given); !bytes.Equal(wgetrc, published) {
		named.Wgetrc, failures[2] = cache(wgetrc, named.Wgetrc)
	}
	maps.Copy(env, named.Env())
	if err := cmp.Or(failures[:]...); err != nil {
		return fmt.Errorf("the run does not get your own CA certificates or wget settings: %w; set XDG_CACHE_HOME to a folder that you can write to", err)
	}
	return nil
}

// widen returns the path of a file with the certificates at path, and more.
func widen(path string, more []byte) (string, error) {
	if len(more) == 0 {
		return path, nil
	}
	given, err := os.ReadFile(path)
	if joined := localca.Join(given, more); err == nil && len(joined) > len(given) {
		return cache(joined, path)
	}
	return path, err
}

// cache keeps content under a name that depends on it, so that runs share the file. After an error it returns fallback.
func cache(content []byte, fallback string) (string, error) {
	folder, err := os.UserCacheDir()
	if err != nil {
		return fallback, err
	}
	path := filepath.Join(folder, "gw-trust", fmt.Sprintf("%.16x", sha256.Sum256(content)))
	if cached, _ := os.ReadFile(path); bytes.Equal(cached, content) {
		return path, nil
	}
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), renameio.WriteFile(path, content, 0o644)); err != nil {
		return fallback, err
	}
	return path, nil
}

// usersOwn returns the certificates that the user's variables name: all of them, and Node's alone. They go into
// one bundle because clients fall back from one variable to another, and a run has them all set.
func usersOwn() (all, node []byte) {
	var paths []string
	for _, name := range slices.Concat(localca.BundleVariables, []string{localca.ExtraVariable, "NPM_CONFIG_CAFILE"}) {
		paths = append(paths, os.Getenv(name))
	}
	system := existing(localca.SystemBundles)
	var texts [][]byte
	for _, path := range existing(paths) {
		if !slices.Contains(system, path) {
			text, _ := textfile.Read(path) // What the user cannot read, their clients did not trust.
			texts = append(texts, text)
		}
	}
	if paths := existing([]string{os.Getenv(localca.ExtraVariable)}); len(paths) > 0 {
		node, _ = textfile.Read(paths[0])
	}
	return localca.Join(texts...), localca.Join(node)
}

func usersWgetrc() string { return cmp.Or(os.Getenv(localca.WgetrcVariable), localca.SystemWgetrc) }

// existing returns the regular files that the paths lead to, each once and free of links.
func existing(paths []string) (files []string) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if path, err := filepath.EvalSymlinks(path); err == nil && !slices.Contains(files, path) {
			files = append(files, path)
		}
	}
	return files
}
