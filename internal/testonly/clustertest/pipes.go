package clustertest

import (
	"net"
	"os"

	"google.golang.org/grpc/test/bufconn"
)

// Pipes is a listener whose connections never leave the process.
type Pipes struct{ *bufconn.Listener }

// NewPipes returns a new listener.
func NewPipes() Pipes { return Pipes{bufconn.Listen(1 << 16)} }

// Accept implements net.Listener.
func (p Pipes) Accept() (net.Conn, error) {
	conn, err := p.Listener.Accept()
	return pipe{conn}, err
}

// A pipe reports a passed deadline as a socket does. An HTTP server interrupts its own read with one
// after each request, and TLS takes bufconn's error for a broken connection.
type pipe struct{ net.Conn }

func (p pipe) Read(data []byte) (int, error) {
	n, err := p.Conn.Read(data)
	if err != nil && err.Error() == os.ErrDeadlineExceeded.Error() {
		err = os.ErrDeadlineExceeded
	}
	return n, err
}
