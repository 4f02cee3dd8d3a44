package mqtt

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"

	"github.com/outfall/outfall/connectors/internal/envelope"
	"github.com/outfall/outfall/connectors/internal/inbox"
	"github.com/outfall/outfall/policy"
	"github.com/outfall/outfall/streams/event"
)

// pieceBytes is the size of the events into which a message is cut if it is too
// large to be held whole.
const pieceBytes = 1 << 20

// receipt is what is owed for a message once it is stored. Pieces before a
// message's last have the zero receipt.
type receipt struct {
	id       uint16
	qos      byte
	whole    bool
	retained bool
}

// receiver takes one connection's messages to the log, and acknowledges them.
type receiver struct {
	conn    *connection
	session *session
	pump    *inbox.Pump[receipt]
	// waiting counts the messages that are owed an acknowledgement, and
	// unrepeatable those at QoS 0 that are not yet stored.
	waiting, unrepeatable atomic.Int64

	// These belong to the goroutine that reads.
	pace    pace
	now     time.Time
	headers envelope.Reader
	message inbox.Message
	stopped bool // the pump takes no more

	acks []byte // belongs to the goroutine that stores
}

// read handles packets until the connection ends. Once the pump has stopped it
// discards messages, which the broker will send again.
func (r *receiver) read(ctx context.Context) error {
	for {
		waited := r.conn.drained()
		if waited {
			r.pace.look(int(r.waiting.Load()), r.now, r.pump.Hurry)
		}
		first, size, err := r.conn.next()
		if err != nil {
			return err
		}
		if waited || r.now.IsZero() { // messages may have come along with the CONNACK
			r.now = time.Now()
		}
		if first>>4 == v5.PUBLISH {
			err = r.readPublish(ctx, first, size)
		} else {
			err = r.readControl(first>>4, size)
		}
		if err != nil {
			return err
		}
	}
}

func (r *receiver) readControl(kind byte, size int) error {
	body, err := r.conn.body(size)
	switch {
	case err != nil:
	case kind == v5.DISCONNECT:
		err = readDisconnect(body)
	case kind == v5.PINGRESP:
		r.session.answered(kind, 0)
	case len(body) < 2:
		err = errMalformed
	case kind == v5.SUBACK, kind == v5.UNSUBACK && r.conn.v5:
		r.session.answered(kind, body[len(body)-1]) // the result for the one filter
	case kind == v5.UNSUBACK:
		r.session.answered(kind, 0)
	case kind == v5.PUBREL:
		_, err = r.conn.Write([]byte{v5.PUBCOMP << 4, 2, body[0], body[1]})
	default:
		err = errMalformed
	}
	return err
}

func (r *receiver) readPublish(ctx context.Context, first byte, size int) (err error) {
	var body []byte
	var large *event.Buffer
	if size <= bufferBytes {
		body, err = r.conn.body(size)
	} else {
		held := size
		if size > policy.MaxRequestBytes {
			held = pieceBytes
		}
		large = event.NewBuffer(held)
		defer large.Release()
		body = large.B[:held]
		_, err = io.ReadFull(r.conn.in, body)
	}
	if err != nil {
		return err
	}
	owed, err := r.parse(first, body)
	if err != nil {
		return err
	}
	if owed.qos == 0 {
		r.unrepeatable.Add(1)
	} else {
		r.pace.arrive(int(r.waiting.Add(1)), r.now)
	}
	m := &r.message
	if owed.retained && !r.session.wantsRetained(m.Topic) {
		m = nil
	}
	if left := size - len(body); left > 0 {
		r.message.Fault = fmt.Errorf("a message of %d bytes is larger than %s, and is kept in pieces", size, policy.Size(policy.MaxRequestBytes))
		for ; left > 0; left -= len(r.message.Payload) {
			r.put(ctx, m, receipt{})
			r.message.Topic = bytes.Clone(r.message.Topic)
			r.message.Payload = large.B[:min(left, pieceBytes)]
			if _, err := io.ReadFull(r.conn.in, r.message.Payload); err != nil {
				return err
			}
		}
	}
	r.put(ctx, m, owed)
	r.message = inbox.Message{}
	return nil
}

func (r *receiver) put(ctx context.Context, m *inbox.Message, owed receipt) {
	r.stopped = r.stopped || r.pump.Put(ctx, m, owed) != nil
}

// parse fills in r.message from the body of a PUBLISH.
func (r *receiver) parse(first byte, body []byte) (receipt, error) {
	owed := receipt{qos: first >> 1 & 3, whole: true, retained: first&1 != 0}
	if len(body) < 2 || owed.qos == 3 {
		return owed, errMalformed
	}
	topicEnd := 2 + int(binary.BigEndian.Uint16(body))
	end := topicEnd + 2*int(min(owed.qos, 1))
	if len(body) < end {
		return owed, errMalformed
	}
	if owed.qos > 0 {
		owed.id = binary.BigEndian.Uint16(body[topicEnd:])
	}
	m := &r.message
	*m = inbox.Message{Topic: body[2:topicEnd], Payload: body[end:], Time: r.now.UnixNano()}
	r.headers.Reset()
	if r.conn.v5 {
		m.Fault = r.parseProperties(m)
	}
	if m.Attrs = r.headers.Attrs; owed.retained {
		m.Attrs = m.Attrs.With("retained", "true")
	}
	return owed, nil
}

// parseProperties takes them from the start of the payload. If it fails they
// stay there: a broker that passed them on once would do so on every connection.
func (r *receiver) parseProperties(m *inbox.Message) error {
	size, n := binary.Uvarint(m.Payload)
	if n <= 0 || size > uint64(min(len(m.Payload)-n, pieceBytes)) {
		return errors.New("the message's properties are cut short or larger than 1MiB; they are kept in front of its payload")
	}
	if size > 0 {
		var p v5.Properties
		if err := p.Unpack(bytes.NewBuffer(m.Payload[:n+int(size)]), v5.PUBLISH); err != nil {
			return fmt.Errorf("the message's properties are malformed, and are kept in front of its payload: %w", err)
		}
		for _, user := range p.User {
			r.headers.Add(user.Key, user.Value)
		}
		for _, own := range [...]v5.User{{Key: "content_type", Value: p.ContentType}, {Key: "response_topic", Value: p.ResponseTopic}} {
			if own.Value != "" {
				r.headers.Add(own.Key, own.Value)
			}
		}
		if m.ContentType = p.ContentType; r.headers.HasTime {
			m.Time, m.DeviceTime = r.headers.Time, true
		}
		if len(r.headers.Topic) > 0 {
			m.Topic = r.headers.Topic
		}
	}
	m.Payload = m.Payload[n+int(size):]
	return nil
}

// acknowledge answers stored messages in one write. QoS 2 comes only from a
// session that another program began, and is taken at least once like the rest.
func (r *receiver) acknowledge(stored []receipt) error {
	r.acks = r.acks[:0]
	var unrepeatable, retained int64
	for _, owed := range stored {
		if owed.retained {
			retained++
		}
		switch {
		case owed.qos == 1:
			r.acks = append(r.acks, v5.PUBACK<<4, 2, byte(owed.id>>8), byte(owed.id))
		case owed.qos == 2:
			r.acks = append(r.acks, v5.PUBREC<<4, 2, byte(owed.id>>8), byte(owed.id))
		case owed.whole:
			unrepeatable++
		}
	}
	r.unrepeatable.Add(-unrepeatable)
	r.waiting.Add(-int64(len(r.acks) / 4))
	_, err := r.conn.Write(r.acks)
	r.session.retainedStored.Add(retained)
	return err
}
