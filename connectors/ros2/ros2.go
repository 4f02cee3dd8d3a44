// Package ros2 is the source ros2_live, which subscribes to ROS 2 topics as a
// client of an rmw_zenoh router.
//
// It never holds the router up, since that would hold up the robot's own
// publishers. Every message that reaches it is stored or counted as dropped,
// and those that never reach it are counted by their publishers' sequence numbers.
package ros2

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/outfall/outfall/connectors"
	"github.com/outfall/outfall/connectors/conf"
	"github.com/outfall/outfall/connectors/internal/robotmsg"
	"github.com/outfall/outfall/connectors/internal/zenoh"
	"github.com/outfall/outfall/policy"
)

// SourceKind declares the ros2_live source.
var SourceKind = connectors.SourceKind{
	Name:      "ros2_live",
	Summary:   "Subscribes to ROS 2 topics through an rmw_zenoh router (experimental).",
	NewConfig: func() connectors.SourceConfig { return new(Config) },
}

// Config holds the keys of the ros2_live source.
type Config struct {
	Endpoint  string      `key:"endpoint" doc:"The router, as tcp/host:port or host:port."`
	Domain    int         `key:"domain" min:"0" doc:"The robot's ROS_DOMAIN_ID."`
	Topics    []string    `key:"topics" required:"true" doc:"The topics to take, with * for part of a level and ** for any levels."`
	RawTopics []string    `key:"raw_topics" doc:"Those of the topics whose messages are kept as bytes and not decoded."`
	MsgDirs   []conf.Path `key:"msg_dirs" doc:"Folders of installed packages that hold the messages' definitions, such as /opt/ros/jazzy/share or a workspace's install folder. Without any, every message is kept as bytes."`

	// publishers outlives each connection, so that what is missed between two is counted.
	publishers *publishers
}

// SetDefaults fills in the default of every key.
func (c *Config) SetDefaults() { c.Endpoint, c.publishers = "tcp/127.0.0.1:7447", new(publishers) }

const (
	maxTopicBytes   = 1024
	topicCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_*"
)

// Validate checks the endpoint, the topics and the folders.
func (c *Config) Validate(r conf.Report) {
	if _, ok := conf.HostOf(c.address()); !ok {
		r.Error("endpoint", fmt.Sprintf("%q is not a TCP endpoint", c.Endpoint), "write it like tcp/127.0.0.1:7447; Zenoh's other links are not supported")
	}
	for _, topic := range c.Topics {
		if len(topic) > maxTopicBytes || slices.ContainsFunc(levels(topic), func(level string) bool { return level == "" || strings.Trim(level, topicCharacters) != "" }) {
			r.Error("topics", fmt.Sprintf("%q is not a ROS 2 topic", topic), "write letters, digits and _ between slashes, like /imu/data or /camera/**")
		}
	}
	robotmsg.ValidatePatterns(r, "raw_topics", c.RawTopics)
	if len(c.MsgDirs) == 0 && len(c.RawTopics) == 0 {
		r.Warn("", "without msg_dirs every message is kept as bytes", "add msg_dirs: [/opt/ros/jazzy/share] or the like, or say so with raw_topics: [/**]")
	}
	for _, dir := range c.MsgDirs {
		if info, err := os.Stat(string(dir)); err != nil || !info.IsDir() {
			r.Warn("msg_dirs", fmt.Sprintf("%s is not a folder here", dir), "messages whose definitions are not found are kept as bytes")
		}
	}
}

func (c *Config) address() string { return strings.TrimPrefix(c.Endpoint, "tcp/") }

// Traits says that a router does not keep what the source cannot take.
func (c *Config) Traits() connectors.SourceTraits {
	return connectors.SourceTraits{Connects: true, CannotPushBack: true}
}

// NewSource makes the source.
func (c *Config) NewSource(env connectors.Env) (connectors.Source, error) {
	return &source{config: c, env: env}, nil
}

func (c *Config) subscribe(ctx context.Context, env connectors.Env) (*zenoh.Session, error) {
	conn, err := env.Dial(ctx, "tcp", c.address())
	if err != nil {
		return nil, err
	}
	var keys []string
	for _, topic := range c.Topics {
		keys = append(keys, keyExpression(c.Domain, topic))
	}
	session, err := zenoh.Subscribe(ctx, conn, keys, maxMessageBytes)
	if errors.Is(err, zenoh.ErrRefused) {
		err = policy.Fail(policy.Blocked, err)
	}
	return session, err
}
