package tunnel

import (
	"encoding/binary"
	"math/bits"
	"sync"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"

	agentv1 "github.com/towline-io/towline/gen/towline/agent/v1"
)

const (
	// dataTag starts a TunnelFrame that has data: field 1, with a length.
	dataTag = 1<<3 | 2
	// maxPayload, with gRPC's five bytes and the field's four, fills a whole number of HTTP/2 frames.
	maxPayload = maxBuffer - 5 - 4

	bufferStep, maxBuffer = 2 << 10, 128 << 10
)

// frame is a TunnelFrame whose data stays in gRPC's own buffers. One field is set.
type frame struct {
	// payload is data to send, which gRPC frees, and data is what was received.
	payload mem.Buffer
	data    *mem.Reader
	control *agentv1.TunnelFrame
}

// Codec is the protobuf codec, with a way for a connection's bytes to pass it uncopied. On the wire
// there is no difference.
var Codec encoding.CodecV2 = codec{encoding.GetCodecV2(proto.Name)}

type codec struct{ encoding.CodecV2 }

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	f, ok := v.(*frame)
	switch {
	case !ok:
		return c.CodecV2.Marshal(v)
	case f.control != nil:
		return c.CodecV2.Marshal(f.control)
	}
	header := binary.AppendUvarint(append(make([]byte, 0, 4), dataTag), uint64(f.payload.Len()))
	return mem.BufferSlice{mem.SliceBuffer(header), f.payload}, nil
}

func (c codec) Unmarshal(wire mem.BufferSlice, v any) error {
	f, ok := v.(*frame)
	if !ok {
		return c.CodecV2.Unmarshal(wire, v)
	}
	r := wire.Reader()
	if tag, _ := r.ReadByte(); tag == dataTag {
		if size, err := binary.ReadUvarint(r); err == nil && size == uint64(r.Remaining()) {
			f.data = r
			return nil
		}
	}
	_ = r.Close()
	f.control = &agentv1.TunnelFrame{}
	err := c.CodecV2.Unmarshal(wire, f.control)
	f.data = mem.BufferSlice{mem.SliceBuffer(f.control.GetData())}.Reader() // Data may come with unknown fields.
	return err
}

// Buffers is a pool for gRPC's frames too. A window bounds the bytes that wait, and not their
// buffers, so these come in fine steps. gRPC's own pool has coarse ones, and clears what it hands out.
var Buffers mem.BufferPool = &pool{}

type pool [maxBuffer/bufferStep + 1]sync.Pool

func (p *pool) Get(length int) *[]byte {
	if length > maxBuffer {
		return new(make([]byte, length))
	}
	steps := (length + bufferStep - 1) / bufferStep
	if length > 16<<10 { // Only a few at a time are larger than a frame.
		steps = 1 << bits.Len(uint(steps-1))
	}
	if buffer, ok := p[steps].Get().(*[]byte); ok {
		*buffer = (*buffer)[:length]
		return buffer
	}
	return new(make([]byte, length, steps*bufferStep))
}

func (p *pool) Put(buffer *[]byte) {
	if size := cap(*buffer); size <= maxBuffer {
		p[size/bufferStep].Put(buffer)
	}
}
