package trust

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/cryptobyte/asn1"

	"gw/janitor/sandbox"
)

// Java reads no variable for its roots, other than ones that it announces on stderr at every start. So each
// installation's own store is replaced. These are the folders that hold installations, the last few in the home.
var (
	systemJavas = []string{"/usr/lib/jvm", "/usr/lib64/jvm", "/usr/java", "/opt/java"}
	homeJavas   = []string{".sdkman/candidates/java", ".gradle/jdks", ".jdks", ".asdf/installs/java", ".local/share/mise/installs/java"}
)

// javaStores adds a CA to the trust store of every Java that it finds.
func (w widener) javaStores() (files []sandbox.File) {
	installations := []string{os.Getenv("JAVA_HOME")}
	if java, err := exec.LookPath("java"); err == nil {
		java, _ = filepath.EvalSymlinks(java)
		installations = append(installations, filepath.Dir(filepath.Dir(java)))
	}
	folders := slices.Clone(systemJavas)
	for _, folder := range homeJavas {
		folders = append(folders, filepath.Join(os.Getenv("HOME"), folder))
	}
	for _, folder := range folders {
		entries, _ := os.ReadDir(folder)
		for _, entry := range entries {
			installations = append(installations, filepath.Join(folder, entry.Name()))
		}
	}
	var stores []string
	for _, installation := range slices.DeleteFunc(installations, func(path string) bool { return !filepath.IsAbs(path) }) {
		// Java prefers jssecacerts where there is one.
		for _, store := range []string{"lib/security/cacerts", "lib/security/jssecacerts", "jre/lib/security/cacerts"} {
			stores = append(stores, filepath.Join(installation, store))
		}
	}
	block, _ := pem.Decode(w.ca)
	for _, path := range existing(stores) {
		if file, ok := w.file(path, func(store []byte) []byte { return addToStore(store, block.Bytes) }); ok {
			files = append(files, file)
		}
	}
	return files
}

// A JKS file is this header, a count of entries, the entries, and a SHA-1 of all that with the password.
const jksHeader = "\xfe\xed\xfe\xed\x00\x00\x00\x02"

// addToStore returns a trust store with one more certificate, or nil if it cannot read the store. The result is
// in JKS, which Java reads whatever type it expects.
func addToStore(store, certificate []byte) []byte {
	var count uint32
	var entries []byte
	added := [][]byte{certificate}
	if rest, isJKS := bytes.CutPrefix(store, []byte(jksHeader)); isJKS && len(rest) >= 4+sha1.Size {
		count, entries = binary.BigEndian.Uint32(rest), rest[4:len(rest)-sha1.Size]
	} else if found := plainCertificates(store); len(found) > 0 {
		added = append(added, found...)
	} else {
		return nil
	}
	jks := cryptobyte.NewBuilder(make([]byte, 0, len(store)+4096))
	text := func(value string) {
		jks.AddUint16LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes([]byte(value)) })
	}
	jks.AddBytes([]byte(jksHeader))
	jks.AddUint32(count + uint32(len(added)))
	jks.AddBytes(entries)
	for _, certificate := range added {
		const trustedCertificate, noDate = 2, 0
		jks.AddUint32(trustedCertificate)
		text(fmt.Sprintf("gw-%.8x", sha1.Sum(certificate)))
		jks.AddUint64(noDate)
		text("X.509")
		jks.AddUint32LengthPrefixed(func(b *cryptobyte.Builder) { b.AddBytes(certificate) })
	}
	digest := sha1.New()
	// The password that every cacerts comes with, in UTF-16, and the format's fixed salt.
	digest.Write([]byte("\x00c\x00h\x00a\x00n\x00g\x00e\x00i\x00t" + "Mighty Aphrodite"))
	digest.Write(jks.BytesOrPanic())
	return digest.Sum(jks.BytesOrPanic())
}

// plainCertificates returns those of a PKCS #12 file that has no password, as Java's has since version 18.
// Each follows the identifier x509Certificate. A full parser would add milliseconds to the start of every run.
func plainCertificates(store []byte) (certificates [][]byte) {
	const x509Certificate = "\x06\x0a\x2a\x86\x48\x86\xf7\x0d\x01\x09\x16\x01"
	for _, rest := range bytes.Split(store, []byte(x509Certificate))[1:] {
		var value, certificate cryptobyte.String
		input := cryptobyte.String(rest)
		if input.ReadASN1(&value, asn1.Tag(0).ContextSpecific().Constructed()) && value.ReadASN1(&certificate, asn1.OCTET_STRING) {
			certificates = append(certificates, certificate)
		}
	}
	return certificates
}
