package dagwire

import (
	"context"
	"fmt"
	"io"
	"iter"

	"dagwire.invalid/dagwire/dagwirev1"
)

const fileChunkBytes = 256 << 10

// File names a file that the server keeps. It marshals to the value that stands for it in a graph,
// so it may be part of an input, of params and of an output.
type File struct {
	ID        string `json:"$blob"`
	Size      int64  `json:"size"`
	MediaType string `json:"media_type"`
}

// Upload stores all that source gives, without holding it whole. An empty mediaType is
// "application/octet-stream". The file is kept while a run names it, or else for a day. Only a
// source that can seek is sent again after an outage.
func (c *Client) Upload(ctx context.Context, source io.Reader, mediaType string) (File, error) {
	rewind := rewinder(source)
	var trouble outage
	for {
		blob, failure, err := c.uploadOnce(ctx, source, mediaType)
		if err != nil {
			return File{}, fmt.Errorf("reading the file to upload: %w", err)
		}
		if failure == nil {
			return File{blob.GetId(), int64(blob.GetSize()), blob.GetMediaType()}, nil
		}
		if !rewind() {
			return File{}, c.connection.explain(ctx, failure)
		}
		if err := c.connection.awaitResend(ctx, failure, &trouble); err != nil {
			return File{}, err
		}
	}
}

// uploadOnce tells the call's failure from the source's error.
func (c *Client) uploadOnce(ctx context.Context, source io.Reader, mediaType string) (blob *dagwirev1.Blob, failure, err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	stream, failure := c.blobs.UploadBlob(ctx)
	if failure != nil {
		return nil, failure, nil
	}
	for last := false; !last; mediaType = "" {
		// io.ReadFull would not tell a source that has ended from one that was cut short.
		chunk, err := io.ReadAll(io.LimitReader(source, fileChunkBytes))
		if err != nil {
			return nil, nil, err
		}
		last = len(chunk) < fileChunkBytes
		failure := stream.Send(&dagwirev1.UploadBlobRequest{MediaType: mediaType, Chunk: chunk, Last: last})
		if failure == io.EOF {
			break // The response says why.
		} else if failure != nil {
			return nil, failure, nil
		}
	}
	response, failure := stream.CloseAndRecv()
	return response.GetBlob(), failure, nil
}

// rewinder gives a function that takes source back to where it is now, and says whether it could.
func rewinder(source io.Reader) func() bool {
	seeker, ok := source.(io.Seeker)
	if !ok {
		return func() bool { return false }
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	return func() bool {
		if err == nil {
			_, err = seeker.Seek(start, io.SeekStart)
		}
		return err == nil
	}
}

// Download gives a file's bytes as they come, and goes on where it was after an outage. The first
// read reports a file that is not there. Close the reader, or end ctx, to stop early.
func (c *Client) Download(ctx context.Context, file File) io.ReadCloser {
	request := &dagwirev1.DownloadBlobRequest{Id: file.ID}
	next, stop := iter.Pull2(follow(ctx, c.connection, c.blobs.DownloadBlob, request))
	return &download{file: file, request: request, next: next, stop: stop}
}

type download struct {
	file    File
	began   bool
	request *dagwirev1.DownloadBlobRequest
	next    func() (*dagwirev1.DownloadBlobResponse, error, bool)
	stop    func()
	unread  []byte
	err     error // Once set, every later read gives it.
}

func (d *download) Read(buffer []byte) (int, error) {
	for len(d.unread) == 0 {
		if d.err != nil {
			d.stop()
			return 0, d.err
		}
		response, err, more := d.next()
		if d.unread, d.err = response.GetChunk(), err; !more {
			d.err = io.EOF
		} else if size := int64(response.GetSize()); err == nil && !d.began && size != d.file.Size {
			d.unread, d.err = nil, invalidRequest("the file has %d bytes, and its value says %d", size, d.file.Size)
		}
		d.began = true
		d.request.Offset += uint64(len(d.unread))
	}
	count := copy(buffer, d.unread)
	d.unread = d.unread[count:]
	return count, nil
}

func (d *download) Close() error {
	d.stop()
	d.unread, d.err = nil, io.ErrClosedPipe
	return nil
}

// Open is [Client.Download] for a handler, with the worker's token and the handler's context.
func (t *Task) Open(file File) io.ReadCloser {
	client, err := t.files()
	if err != nil {
		return &download{stop: func() {}, err: err}
	}
	return client.Download(t.ctx, file)
}

// Save is [Client.Upload] for a handler. The file is kept once the node's output names it.
func (t *Task) Save(source io.Reader, mediaType string) (File, error) {
	client, err := t.files()
	if err != nil {
		return File{}, err
	}
	return client.Upload(t.ctx, source, mediaType)
}
