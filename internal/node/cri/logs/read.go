package logs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/setpoint/setpoint/internal/node/podstatus"
)

// followPoll is how often a followed log is checked for new output.
const followPoll = 100 * time.Millisecond

// Options choose a part of a log.
type Options struct {
	// Tail and LimitBytes are nil for no limit.
	Tail, LimitBytes *int64
	Since            time.Time
	Timestamps       bool
	// Follow, unless it is nil, has the reader wait for more as long as it returns true.
	Follow func() bool
}

var errLimitReached = errors.New("the limit is reached")

// Read copies what the container has printed, from all the files that are kept.
func Read(ctx context.Context, path string, options Options, to io.Writer) error {
	r := &reader{Options: options, path: path, out: bufio.NewWriter(to), atLineStart: true}
	defer r.close()
	err := r.read(ctx)
	if errors.Is(err, errLimitReached) {
		err = nil
	}
	return errors.Join(err, r.out.Flush())
}

type reader struct {
	Options
	path string
	// files are the unread files, oldest first. They are kept open, so that a rotation cannot take one away.
	files []*os.File

	out         *bufio.Writer
	written     int64
	atLineStart bool
}

func (r *reader) read(ctx context.Context) error {
	r.openNewer()
	if r.Tail != nil {
		if err := r.seekTail(*r.Tail); err != nil {
			return err
		}
	}
	for more := r.Follow != nil; ; {
		if err := r.drain(); err != nil || !more {
			return err
		}
		if err := r.out.Flush(); err != nil {
			return err
		}
		// Wait after the checks and before the next read, so that the runtime has flushed its last output to a file
		// that it has finished with.
		more = r.Follow()
		r.openNewer()
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(followPoll):
		}
	}
}

// openNewer opens the files that are newer than those already open. It starts with the newest, so that a concurrent
// rotation cannot make it skip one.
func (r *reader) openNewer() {
	var newer []*os.File
	if current, err := os.Open(r.path); err == nil {
		newer = append(newer, current)
	}
	if len(newer) == 1 && isAmong(newer[0], r.files) {
		_ = newer[0].Close()
		return
	}
	for _, n := range slices.Backward(rotated(r.path)) {
		file, err := os.Open(numbered(r.path, n))
		if err != nil {
			break // it has been deleted, and so have the older
		}
		if known := isAmong(file, r.files); known || isAmong(file, newer) {
			_ = file.Close()
			if known {
				break
			}
			continue
		}
		newer = append(newer, file)
	}
	slices.Reverse(newer)
	r.files = append(r.files, newer...)
}

func isAmong(file *os.File, others []*os.File) bool {
	info, err := file.Stat()
	return err == nil && slices.ContainsFunc(others, func(other *os.File) bool {
		otherInfo, err := other.Stat()
		return err == nil && os.SameFile(info, otherInfo)
	})
}

func (r *reader) close() {
	for _, file := range r.files {
		_ = file.Close()
	}
}

// seekTail positions the reader so that only the given number of records is left to read.
func (r *reader) seekTail(records int64) error {
	block := make([]byte, 32<<10)
	for i, file := range slices.Backward(r.files) {
		end, err := file.Seek(0, io.SeekEnd)
		for err == nil && end > 0 {
			start := max(end-int64(len(block)), 0)
			part := block[:end-start]
			_, err = file.ReadAt(part, start)
			// Count line breaks backwards. The one after which the count is used up precedes the first wanted record.
			for at := bytes.LastIndexByte(part, '\n'); at >= 0 && err == nil; at = bytes.LastIndexByte(part[:at], '\n') {
				records--
				if records < 0 {
					for _, older := range r.files[:i] {
						_ = older.Close()
					}
					r.files = r.files[i:]
					_, err = file.Seek(start+int64(at)+1, io.SeekStart)
					return err
				}
			}
			end = start
		}
		if err == nil {
			_, err = file.Seek(0, io.SeekStart)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// drain prints all complete records, and leaves the newest file positioned at the start of the next.
func (r *reader) drain() error {
	for len(r.files) > 0 {
		file := r.files[0]
		in := bufio.NewReader(file)
		record, err := in.ReadBytes('\n')
		for ; err == nil; record, err = in.ReadBytes('\n') {
			if err := r.print(record); err != nil {
				return err
			}
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		if len(r.files) == 1 {
			_, err = file.Seek(-int64(len(record)), io.SeekCurrent)
			return err
		}
		_ = file.Close()
		r.files = r.files[1:]
	}
	return nil
}

// print writes one record of the CRI log format, "TIME STREAM TAGS TEXT". The tag P means that the line continues in
// the next record.
func (r *reader) print(record []byte) error {
	parts := bytes.SplitN(record, []byte(" "), 4)
	if len(parts) < 4 {
		return nil // torn by a crash
	}
	at, err := time.Parse(time.RFC3339Nano, string(parts[0]))
	if err != nil || at.Before(r.Since) {
		return nil
	}
	text, partial := parts[3], bytes.HasPrefix(parts[2], []byte("P"))
	if partial {
		text = text[:len(text)-1]
	}
	if r.Timestamps && r.atLineStart {
		text = append([]byte(at.Format(podstatus.TimestampFormat)+" "), text...)
	}
	r.atLineStart = !partial
	r.written += int64(len(text))
	if r.LimitBytes != nil && r.written >= *r.LimitBytes {
		_, _ = r.out.Write(text[:int64(len(text))-(r.written-*r.LimitBytes)]) // Flush reports any error
		return errLimitReached
	}
	_, err = r.out.Write(text)
	return err
}
