//go:build unix

package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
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

// damage FILE garbage|truncate|flip TEXT|newer spoils a data file. flip changes a bit in each copy of TEXT.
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
		binary.BigEndian.PutUint64(content[8:], 999)
		binary.BigEndian.PutUint32(content[40:], crc32.Checksum(content[:40], crc32.MakeTable(crc32.Castagnoli)))
	default:
		s.Fatalf("unknown damage %q", args[1])
	}
	s.Check(os.WriteFile(path, content, 0o600))
}
