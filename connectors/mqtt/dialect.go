package mqtt

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	v5 "github.com/eclipse/paho.golang/packets"
	v3 "github.com/eclipse/paho.mqtt.golang/packets"
)

// dialect is a version of the protocol: 5, or else 3.1.1.
type dialect struct{ v5 bool }

func (d dialect) String() string {
	if d.v5 {
		return "MQTT 5"
	}
	return "MQTT 3.1.1"
}

// greeting is what CONNECT says.
type greeting struct {
	clientID, username, password string
	keepAlive                    time.Duration
	// expiry is how long the broker keeps the session, and zero for a clean one.
	expiry time.Duration
	// window is the Receive Maximum, or zero.
	window    uint16
	will      *Will
	willTopic string
}

// welcome is what CONNACK says, with the defaults of what it leaves out.
type welcome struct {
	resumed                bool
	keepAlive, expiry      time.Duration
	window, maxPacketBytes int
	maxQoS                 int
	retains                bool
}

func (d dialect) writeConnect(w io.Writer, g greeting) error {
	keepAlive := uint16((g.keepAlive + time.Second - 1) / time.Second)
	if !d.v5 {
		p := &v3.ConnectPacket{
			FixedHeader: v3.FixedHeader{MessageType: v3.Connect}, ProtocolName: "MQTT", ProtocolVersion: 4,
			ClientIdentifier: g.clientID, CleanSession: g.expiry == 0, Keepalive: keepAlive,
			UsernameFlag: g.username != "", Username: g.username, PasswordFlag: g.password != "", Password: []byte(g.password),
		}
		if will := g.will; will != nil {
			p.WillFlag, p.WillTopic, p.WillMessage, p.WillQos, p.WillRetain = true, g.willTopic, []byte(will.Payload), byte(will.QoS), will.Retain
		}
		return p.Write(w)
	}
	p := &v5.Connect{
		ProtocolName: "MQTT", ProtocolVersion: 5, ClientID: g.clientID, CleanStart: g.expiry == 0, KeepAlive: keepAlive,
		UsernameFlag: g.username != "", Username: g.username, PasswordFlag: g.password != "", Password: []byte(g.password),
		Properties: new(v5.Properties), WillProperties: new(v5.Properties),
	}
	if g.expiry > 0 {
		p.Properties.SessionExpiryInterval = new(uint32(min(g.expiry/time.Second, math.MaxUint32)))
	}
	if g.window > 0 {
		p.Properties.ReceiveMaximum = &g.window
	}
	if will := g.will; will != nil {
		p.WillFlag, p.WillTopic, p.WillMessage, p.WillQOS, p.WillRetain = true, g.willTopic, []byte(will.Payload), byte(will.QoS), will.Retain
	}
	_, err := p.WriteTo(w)
	return err
}

// readConnack takes the body of a CONNACK of either version, since a broker
// that does not speak 5 says so in 3.1.1.
func (d dialect) readConnack(body []byte, g greeting) (welcome, error) {
	if len(body) < 2 {
		return welcome{}, errMalformed
	}
	w := welcome{
		resumed: body[0]&1 != 0, keepAlive: g.keepAlive, expiry: g.expiry,
		window: math.MaxUint16, maxPacketBytes: maxPacketBytes, maxQoS: 1, retains: true,
	}
	p := v5.Connack{ReasonCode: body[1], Properties: new(v5.Properties)}
	// 3.1.1 numbers its refusals from 1.
	if older := [...]byte{0, unsupportedVersion, badClientID, serverUnavailable, badCredentials, notAuthorized}; int(p.ReasonCode) < len(older) {
		p.ReasonCode = older[p.ReasonCode]
	}
	if d.v5 && len(body) > 2 {
		if err := p.Properties.Unpack(bytes.NewBuffer(body[2:]), v5.CONNACK); err != nil {
			return w, errors.Join(errMalformed, err)
		}
	}
	if p.ReasonCode != 0 {
		return w, refuse("the connection", p.ReasonCode, p.Properties.ReasonString)
	}
	if n := p.Properties.ServerKeepAlive; n != nil && *n > 0 {
		w.keepAlive = time.Duration(*n) * time.Second
	}
	if n := p.Properties.SessionExpiryInterval; n != nil {
		w.expiry = time.Duration(*n) * time.Second
	}
	if n := p.Properties.ReceiveMaximum; n != nil && *n > 0 {
		w.window = int(*n)
	}
	if n := p.Properties.MaximumPacketSize; n != nil && *n > 0 {
		w.maxPacketBytes = int(min(*n, maxPacketBytes))
	}
	if n := p.Properties.MaximumQOS; n != nil {
		w.maxQoS = int(*n)
	}
	if n := p.Properties.RetainAvailable; n != nil {
		w.retains = *n != 0
	}
	return w, nil
}

// requestID is the packet id of every request, as only one is out at a time.
const requestID = 1

// writeSubscribe declines the retained messages if they are stored, which 3.1.1 cannot.
func (d dialect) writeSubscribe(w io.Writer, filter string, qos byte, retainedStored bool) error {
	if !d.v5 {
		return (&v3.SubscribePacket{
			FixedHeader: v3.FixedHeader{MessageType: v3.Subscribe, Qos: 1}, MessageID: requestID, Topics: []string{filter}, Qoss: []byte{qos},
		}).Write(w)
	}
	const retainedOnlyIfNew = 1
	options := v5.SubOptions{Topic: filter, QoS: qos}
	if retainedStored {
		options.RetainHandling = retainedOnlyIfNew
	}
	_, err := (&v5.Subscribe{PacketID: requestID, Properties: new(v5.Properties), Subscriptions: []v5.SubOptions{options}}).WriteTo(w)
	return err
}

func (d dialect) writeUnsubscribe(w io.Writer, filter string) error {
	if !d.v5 {
		return (&v3.UnsubscribePacket{
			FixedHeader: v3.FixedHeader{MessageType: v3.Unsubscribe, Qos: 1}, MessageID: requestID, Topics: []string{filter},
		}).Write(w)
	}
	_, err := (&v5.Unsubscribe{PacketID: requestID, Properties: new(v5.Properties), Topics: []string{filter}}).WriteTo(w)
	return err
}

// readDisconnect gives the reason for which a broker ends the connection.
func readDisconnect(body []byte) error {
	p := v5.Disconnect{Properties: new(v5.Properties)}
	_ = p.Unpack(bytes.NewBuffer(body)) // whatever could be read is only for the message
	if p.ReasonCode < firstFailure {
		return errors.New("the broker ended the connection")
	}
	return fmt.Errorf("disconnected: %w", refuse("to go on", p.ReasonCode, p.Properties.ReasonString))
}
