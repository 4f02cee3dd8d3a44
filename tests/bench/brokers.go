package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	paho "github.com/eclipse/paho.mqtt.golang"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/outfall/outfall/tests/brokers"
	"github.com/outfall/outfall/tests/rig"
)

// brokerTopic is the topic or subject of every broker.
const brokerTopic = "events"

// bare runs a client on the daemon's core, until it prints that it is done.
func (j *job) bare(name string, flags ...string) sample {
	p := j.launch.Start(j.t, append([]string{j.program(name)}, flags...)...)
	return j.fromStart(p, func() bool { return p.Stdout() != "" })
}

// someEvents is a file of 2 MiB, which a bare client sends over and over.
func (j *job) someEvents() string {
	return j.file("events", j.corpus.Append(nil, 0, 2<<20/int(j.corpus.MeanBytes())))
}

func (j *job) kafka() *brokers.Kafka {
	return brokers.StartKafka(j.t, 1, kfake.SeedTopics(4, brokerTopic))
}

func (j *job) filledKafka() (*brokers.Kafka, *rig.Ledger) {
	k, ledger := j.kafka(), j.newLedger()
	client := k.Client(kgo.DefaultProduceTopic(brokerTopic), kgo.MaxBufferedBytes(16<<20))
	defer client.Close()
	j.eachEvent(ledger, func(event []byte) { client.Produce(context.Background(), kgo.SliceRecord(event), nil) })
	rig.Must(j.t, client.Flush(context.Background()))
	return k, ledger
}

func kafkaSource(j *job) sample {
	k, ledger := j.filledKafka()
	return j.store(kind("in", "kafka", "brokers: %q, topics: %s", k.Address, brokerTopic), ledger, "", nil)
}

func bareKafkaConsumer(j *job) sample {
	k, _ := j.filledKafka()
	return j.bare("barekafka", "-broker", k.Address, "-topic", brokerTopic, "-records", strconv.Itoa(j.events))
}

func kafkaSink(j *job) sample {
	k := j.kafka()
	node, ledger := j.filledNode()
	s := j.deliver(node, "kafka", "brokers: %q, topic: %s", k.Address, brokerTopic)
	k.Tally(brokerTopic, ledger).WantEachOnce(j.t)
	return s
}

func bareKafkaProducer(j *job) sample {
	k := j.kafka()
	s := j.bare("barekafka", "-broker", k.Address, "-topic", brokerTopic, "-records", strconv.Itoa(j.events), "-produce", j.someEvents())
	j.wantCount(k.Count(brokerTopic), j.events)
	return s
}

// queued gives a Mosquitto with this max_inflight_messages, and a device that
// publishes into the session bench.
func (j *job) queued(window int, filter string) (*brokers.Mosquitto, *brokers.MQTTClient) {
	m := brokers.StartMosquitto(j.t, "persistence false", fmt.Sprint("max_inflight_messages ", window))
	m.Connect("bench", nil).Listen(filter).Close()
	return m, m.Connect("", nil)
}

func (j *job) filledMosquitto(window int) (*brokers.Mosquitto, *rig.Ledger) {
	m, device := j.queued(window, brokerTopic)
	ledger := j.newLedger()
	j.eachEvent(ledger, func(event []byte) { device.Send(brokerTopic, event) })
	device.Flush()
	return m, ledger
}

func mqttSource(version string, window int) way {
	return func(j *job) sample {
		m, ledger := j.filledMosquitto(window)
		return j.store(kind("in", "mqtt", "url: %q, version: %s, client_id: bench, topics: %s", m.URL, version, brokerTopic), ledger, "", nil)
	}
}

func (j *job) bareMQTT(m *brokers.Mosquitto, version string, flags ...string) sample {
	return j.bare("baremqtt", append(flags, "-address", m.Address, "-events", strconv.Itoa(j.events), fmt.Sprint("-5=", version == "5"))...)
}

func bareMQTTSubscriber(version string, window int) way {
	return func(j *job) sample {
		m, _ := j.filledMosquitto(window)
		return j.bareMQTT(m, version, "-session", "bench")
	}
}

// mqttSink publishes into a session, which is read afterwards.
func mqttSink(version string) way {
	return func(j *job) sample {
		m, _ := j.queued(1000, brokerTopic)
		node, ledger := j.filledNode()
		s := j.deliver(node, "mqtt_publish", "url: %q, version: %s, topic: %s", m.URL, version, brokerTopic)
		tally := rig.Tally{Ledger: ledger}
		m.Connect("bench", func(message paho.Message) { tally.Add(append(message.Payload(), '\n')) })
		tally.AwaitEachOnce(j.t)
		return s
	}
}

func bareMQTTPublisher(version string) way {
	return func(j *job) sample {
		m, _ := j.queued(1000, brokerTopic)
		return j.bareMQTT(m, version, "-lines", j.someEvents())
	}
}

const (
	natsStream = "EVENTS"
	// A bare NATS client is this program again, with its role in this variable.
	natsBareRole = "OUTFALL_BENCH_NATS"
)

func (j *job) nats() *brokers.NATS {
	return brokers.NewNATS(j.t).Start().SetStream(jetstream.StreamConfig{Name: natsStream, Subjects: []string{brokerTopic}})
}

func (j *job) filledNATS() (*brokers.NATS, jetstream.Consumer, *rig.Ledger) {
	n, ledger := j.nats(), j.newLedger()
	js := n.Connect()
	j.eachEvent(ledger, func(event []byte) {
		_, err := js.PublishAsync(brokerTopic, event, jetstream.WithStallWait(rig.Patience))
		rig.Must(j.t, err)
	})
	<-js.PublishAsyncComplete()
	consumer, err := js.CreateConsumer(context.Background(), natsStream,
		jetstream.ConsumerConfig{Durable: "bench", AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: -1})
	rig.Must(j.t, err)
	return n, consumer, ledger
}

func natsSource(j *job) sample {
	n, _, ledger := j.filledNATS()
	return j.store(kind("in", "nats", "url: %q, stream: %s, consumer: bench", n.URL, natsStream), ledger, "", nil)
}

func natsSink(j *job) sample {
	n := j.nats()
	node, ledger := j.filledNode()
	s := j.deliver(node, "nats", "url: %q, subject: %s", n.URL, brokerTopic)
	n.Tally(natsStream, ledger).WantEachOnce(j.t)
	return s
}

// bareNATS measures a client from when it is connected, since this program is slow to start.
func (j *job) bareNATS(role string, n *brokers.NATS, done func(*rig.Process) bool) sample {
	self, err := os.Executable()
	rig.Must(j.t, err)
	launch := j.launch
	launch.Env = []string{fmt.Sprintf("%s=%s %s %d %q", natsBareRole, role, n.URL, j.events, j.someEvents())}
	p := launch.Start(j.t, self)
	rig.Await(j.t, "the bare client", func() bool { return p.Stdout() != "" || p.Exited() })
	var began time.Duration
	_, err = fmt.Sscan(p.Stdout(), &began)
	rig.Must(j.t, err)
	return j.meter(p, reading{time.Now(), began}, func() { j.await(p, func() bool { return done(p) }) })
}

func bareNATSConsumer(j *job) sample {
	n, consumer, _ := j.filledNATS()
	return j.bareNATS("consume", n, func(*rig.Process) bool {
		info, err := consumer.Info(context.Background())
		rig.Must(j.t, err)
		return info.AckFloor.Stream >= uint64(j.events)
	})
}

func bareNATSProducer(j *job) sample {
	return j.bareNATS("produce", j.nats(), func(p *rig.Process) bool { return strings.Contains(p.Stdout(), "done") })
}

// playNATSClient runs until it is killed if this process is a bare client, and
// else returns at once. It has as many messages out as Outfall has.
func playNATSClient() {
	var role, url, file string
	var events int
	if _, err := fmt.Sscanf(os.Getenv(natsBareRole), "%s %s %d %q", &role, &url, &events, &file); err != nil {
		return
	}
	rig.Run("", func(t rig.T) {
		lines, err := os.ReadFile(file)
		rig.Must(t, err)
		payloads := bytes.Split(bytes.TrimSpace(lines), []byte("\n"))
		window := min(4096, 32<<20/len(payloads[0]))
		conn, err := nats.Connect(url)
		rig.Must(t, err)
		js, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(window))
		rig.Must(t, err)
		fmt.Println(int64(ownCPUTime()))
		if role == "produce" {
			for i := range events {
				_, err := js.PublishAsync(brokerTopic, payloads[i%len(payloads)],
					jetstream.WithMsgID("9f3c01a27be45d10-"+strconv.Itoa(i)), jetstream.WithStallWait(rig.Patience))
				rig.Must(t, err)
			}
			<-js.PublishAsyncComplete()
			fmt.Println("done")
		} else {
			consumer, err := js.Consumer(context.Background(), natsStream, "bench")
			rig.Must(t, err)
			// A lost acknowledgement shows as a run that does not end.
			_, err = consumer.Consume(func(m jetstream.Msg) { _ = m.Ack() }, jetstream.PullMaxMessages(window))
			rig.Must(t, err)
		}
		time.Sleep(time.Hour)
	})
	os.Exit(0)
}
