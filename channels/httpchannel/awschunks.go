package httpchannel

import (
	"bufio"
	"errors"
	"io"
	"strconv"
	"strings"
)

const maxAWSTrailers = 16 << 10

var errAWSChunks = errors.New("the body is not a whole aws-chunked body, though its headers say so")

// awsChunks reads an aws-chunked body without its signatures:
//
//	SIZE;chunk-signature=… CRLF data CRLF … 0;chunk-signature=… CRLF [trailer CRLF]… CRLF
type awsChunks struct {
	source *bufio.Reader
	// framed keeps the sizes and the trailers; otherwise only the data is read.
	framed bool

	framing string // to be given out before more data
	left    uint64 // of this chunk's data
	begun   bool
	ended   bool
}

func (c *awsChunks) Read(p []byte) (int, error) {
	for c.left == 0 && c.framing == "" {
		if c.ended {
			return 0, io.EOF
		}
		framing, err := c.nextChunk()
		if err != nil {
			return 0, err
		}
		if c.framed {
			c.framing = framing
		}
	}
	if c.framing != "" {
		n := copy(p, c.framing)
		c.framing = c.framing[n:]
		return n, nil
	}
	n, err := c.source.Read(p[:min(uint64(len(p)), c.left)])
	c.left -= uint64(n)
	if err == io.EOF {
		err = errAWSChunks
	}
	return n, err
}

// nextChunk reads up to the next data, and returns what stands there in an unsigned body.
func (c *awsChunks) nextChunk() (framing string, err error) {
	if c.begun {
		framing, err = c.line()
		if err != nil {
			return "", err
		}
		if framing != "\r\n" {
			return "", errAWSChunks
		}
	}
	c.begun = true
	line, err := c.line()
	if err != nil {
		return "", err
	}
	size, _, _ := strings.Cut(strings.TrimSpace(line), ";")
	c.left, err = strconv.ParseUint(size, 16, 63)
	if err != nil {
		return "", errAWSChunks
	}
	framing += size + "\r\n"
	if c.left > 0 {
		return framing, nil
	}
	c.ended = true
	trailers, err := io.ReadAll(io.LimitReader(c.source, maxAWSTrailers))
	for trailer := range strings.Lines(string(trailers)) {
		trailer = strings.TrimSpace(trailer)
		if trailer != "" && !strings.HasPrefix(trailer, trailerSignatureHeader) {
			framing += trailer + "\r\n"
		}
	}
	return framing + "\r\n", err
}

func (c *awsChunks) line() (string, error) {
	line, err := c.source.ReadSlice('\n')
	if errors.Is(err, io.EOF) || errors.Is(err, bufio.ErrBufferFull) {
		err = errAWSChunks
	}
	return string(line), err
}
