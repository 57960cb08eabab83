//go:build unix

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"go.etcd.io/bbolt"
)

// snapshot FOLDER prints the folder's mode, and the mode, name and hash of each file.
func (s *script) snapshot(args []string) { _, _ = io.WriteString(s.Stdout(), s.describe(args[0])) }

func (s *script) describe(folder string) string {
	folder = s.MkAbs(folder)
	info, err := os.Stat(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return "missing\n"
	}
	s.Check(err)
	text := fmt.Sprintln(info.Mode(), ".")
	entries, err := os.ReadDir(folder)
	s.Check(err)
	for _, entry := range entries {
		info, err := entry.Info()
		s.Check(err)
		content := s.ReadFile(filepath.Join(folder, entry.Name()))
		text += fmt.Sprintf("%v %s %x\n", info.Mode(), entry.Name(), sha256.Sum256([]byte(content)))
	}
	return text
}

// damage FILE garbage|truncate|flip TEXT|newer spoils a data file. flip changes a bit in every copy
// of TEXT, because only one of them is on a page in use.
func (s *script) damage(args []string) {
	path := s.MkAbs(args[0])
	content := []byte(s.ReadFile(path))
	switch args[1] {
	case "garbage":
		content = bytes.Repeat([]byte("junk"), len(content)/4)
	case "truncate":
		content = content[:3*os.Getpagesize()]
	case "flip":
		flipped := []byte(args[2])
		flipped[0] ^= 1
		content = bytes.ReplaceAll(content, []byte(args[2]), flipped)
	case "newer":
		db, err := bbolt.Open(path, 0o600, nil)
		s.Check(err)
		s.Check(errors.Join(db.Update(func(tx *bbolt.Tx) error {
			return tx.Bucket([]byte("meta")).Put([]byte("format"), binary.BigEndian.AppendUint64(nil, 999))
		}), db.Close()))
		return
	default:
		s.Fatalf("unknown damage %q", args[1])
	}
	s.Check(os.WriteFile(path, content, 0o600))
}
