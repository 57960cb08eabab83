package store

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"io"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

var thorough = flag.Bool("thorough", false, "flip every bit, and write to every damaged folder that opens")

// An image is the files of a store, by name.
type image map[string][]byte

const dataFile = "store.db"

func imageOf(t *testing.T, folder string) image {
	entries, err := os.ReadDir(folder)
	must(t, err)
	files := image{}
	for _, entry := range entries {
		files[entry.Name()], err = os.ReadFile(filepath.Join(folder, entry.Name()))
		must(t, err)
	}
	return files
}

// writeTo makes a folder hold just these files. It spares those that are right already.
func (files image) writeTo(t *testing.T, folder string, present image) {
	for name := range present {
		if _, wanted := files[name]; !wanted {
			must(t, os.Remove(filepath.Join(folder, name)))
		}
	}
	for name, content := range files {
		if old, exists := present[name]; !exists || !bytes.Equal(old, content) {
			_ = os.Remove(filepath.Join(folder, name)) // since ext4 syncs a file that is truncated and rewritten
			must(t, os.WriteFile(filepath.Join(folder, name), content, 0o600))
		}
	}
}

// fixtureImage unpacks some of the module's testdata, each folder over those before it.
func fixtureImage(t *testing.T, folders ...string) image {
	files := image{}
	for _, folder := range folders {
		for name, packed := range imageOf(t, filepath.Join("..", "..", "..", "testdata", folder)) {
			if strings.HasPrefix(name, dataFile) {
				reader, err := gzip.NewReader(bytes.NewReader(packed))
				must(t, err)
				files[strings.TrimSuffix(name, ".gz")], err = io.ReadAll(reader)
				must(t, err)
			}
		}
	}
	return files
}

// damages gives the image with each file removed, and with a flipped bit and a cut at each position.
func (files image) damages(positions func(content []byte) []int) iter.Seq2[string, image] {
	return func(yield func(string, image) bool) {
		for name, content := range files {
			with := func(changed []byte) image { c := maps.Clone(files); c[name] = changed; return c }
			without := maps.Clone(files)
			delete(without, name)
			goOn := yield(name+" removed", without)
			for _, at := range positions(content) {
				goOn = goOn && yield(fmt.Sprintf("%s cut at %d", name, at), with(content[:at]))
				for bit := range 8 {
					if *thorough || bit == (at+at/8)%8 {
						flipped := bytes.Clone(content)
						flipped[at] ^= 1 << bit
						goOn = goOn && yield(fmt.Sprintf("%s with bit %d of byte %d flipped", name, bit, at), with(flipped))
					}
				}
			}
			if !goOn {
				return
			}
		}
	}
}

func everyByte(content []byte) (positions []int) {
	for at := range content {
		positions = append(positions, at)
	}
	return positions
}

// pagesAndStrides picks the header and first elements of each of bbolt's pages, and bytes at a stride between them.
func pagesAndStrides(content []byte) []int {
	const pageSize = 8 << 10
	header, stride := 20, 1021
	if *thorough {
		header, stride = 160, 127
	}
	return slices.DeleteFunc(everyByte(content), func(at int) bool {
		inMetaPage := at < 2*pageSize && at%pageSize < 80
		return !inMetaPage && at%pageSize >= header && at%stride != 0
	})
}

// heldBy returns the objects as text, without the time to live, which a clock might end.
func heldBy(t *testing.T, s *Store) (string, uint64) {
	all, err := s.Copy()
	must(t, err)
	var text []byte
	for _, o := range all.Objects {
		text = append(fmt.Appendf(text, "%s@%d=", o.Key, o.Revision), o.Data...)
	}
	return string(text), all.Revision
}
