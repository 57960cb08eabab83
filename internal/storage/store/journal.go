package store

import (
	"bytes"
	"cmp"
	"errors"
	"os"
)

// journalSuffixes, after the data file's name, name its journals. They exist only until the store is closed.
var journalSuffixes = [2]string{"-journal-a", "-journal-b"}

// A journal is a write-ahead log: an empty frame, a frame for each commit, and then zeros.
//
// The zeros are written in advance, since a sync that must also record a new size takes twice as long. They are also
// the reserve from which a full disk takes deletes. At least one always follows the last frame, so a cut can be seen.
type journal struct {
	*os.File
	end  int64 // of its last frame
	size int64
}

// emptyJournal is the end of a journal that holds no commit.
const emptyJournal = frameHeaderSize

func (j *journal) isEmpty() bool { return j.end == emptyJournal }

// unused is how many bytes of frames fit without growing the file.
func (j *journal) unused() int64 { return j.size - j.end - 1 }

// createJournal keeps the blocks of a file that is there already, up to the given number of bytes.
func createJournal(path string, mark uint64, keep int64) (*journal, error) {
	opened, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	j := &journal{File: opened, end: emptyJournal}
	info, err := opened.Stat()
	if err == nil {
		j.size = info.Size()
		_, err = j.WriteAt(appendFrame(nil, mark, 0, 0, nil), 0)
	}
	if err == nil {
		err = j.clear(keep)
	}
	if err != nil {
		_ = opened.Close() // the first error is the one to report
		return nil, err
	}
	return j, nil
}

// openJournal reads a journal that a crash has left. It is torn if it does not end in zeros.
func openJournal(path string, mark uint64) (j *journal, commits []commit, torn bool, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, nil, false, err
	}
	if !bytes.HasPrefix(content, appendFrame(nil, mark, 0, 0, nil)) {
		return nil, nil, false, &DamagedError{path, errors.New("it does not begin as a journal of this cluster does")}
	}
	opened, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, nil, false, err
	}
	if err := opened.Sync(); err != nil { // a killed process may have left a commit that is not on disk yet
		return nil, nil, false, cmp.Or(err, opened.Close())
	}
	commits = commitsIn(content, mark)
	end := commits[len(commits)-1].end
	rest := content[end:]
	torn = len(rest) == 0 || bytes.Count(rest, []byte{0}) < len(rest)
	return &journal{opened, int64(end), int64(len(content))}, commits, torn, nil
}

// commits reads back all that was written.
func (j *journal) commits(mark uint64) ([]commit, error) {
	content := make([]byte, j.end)
	if _, err := j.ReadAt(content, 0); err != nil {
		return nil, err
	}
	commits := commitsIn(content, mark)
	if len(commits) == 0 || commits[len(commits)-1].end != len(content) {
		return nil, &DamagedError{j.Name(), errors.New("it no longer holds what was written to it")}
	}
	return commits, nil
}

// grow adds zeros. After an error it has added those that fitted.
func (j *journal) grow(by int64) error {
	written, err := j.WriteAt(make([]byte, by), j.size)
	j.size += int64(written)
	return err
}

// clear leaves only zeros after the last frame, and about keep of them at most. It does not give up blocks that it
// keeps, since on a full disk it might not get them back.
func (j *journal) clear(keep int64) error {
	j.size = max(j.end+1, min(j.size, j.end+1+keep))
	if err := j.Truncate(j.size); err != nil {
		return err
	}
	if _, err := j.WriteAt(make([]byte, j.size-j.end), j.end); err != nil {
		return err
	}
	return syncData(j.File)
}

// reset erases the commits, which must be in the data file. If it fails, it can be called again.
func (j *journal) reset(keep int64) error {
	j.end = emptyJournal
	return j.clear(keep)
}
