package kafka

import (
	"context"
	"math"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// widthMark ends a lineage that began at a partition's end, and is followed by
// how many partitions the topic had. That tells the members that start a group
// together from one that meets a partition which was added since.
const widthMark = "/"

// chooseEnds decides which of the partitions that have no offset start at their end.
func chooseEnds(ctx context.Context, client *kgo.Client, claims []*claim) error {
	widths, err := firstWidths(ctx, client)
	if err != nil {
		return err
	}
	for _, c := range claims {
		width, begun := widths[c.topic]
		if !begun {
			if width, err = countPartitions(ctx, client, c.topic); err != nil {
				return err
			}
			widths[c.topic] = width
		}
		if c.atEnd = int(c.number) < width; c.atEnd {
			c.lineage += widthMark + strconv.Itoa(width)
		}
	}
	return nil
}

// firstWidths gives how many partitions each topic had when the group began to
// read it, or zero if a commit does not say.
func firstWidths(ctx context.Context, client *kgo.Client) (map[string]int, error) {
	request := kmsg.NewPtrOffsetFetchRequest()
	request.Group, _ = client.OptValue(kgo.ConsumerGroup).(string)
	reply, err := request.RequestWith(ctx, client)
	if err == nil {
		err = kerr.ErrorForCode(reply.ErrorCode)
	}
	if err != nil {
		return nil, err
	}
	widths := map[string]int{}
	for _, topic := range reply.Topics {
		least := math.MaxInt
		for _, p := range topic.Partitions {
			if p.Offset >= 0 {
				least = min(least, widthOf(p.Metadata))
				widths[topic.Topic] = least
			}
		}
	}
	return widths, nil
}

func widthOf(metadata *string) (width int) {
	if metadata != nil && strings.HasPrefix(*metadata, lineagePrefix) {
		_, digits, _ := strings.Cut(*metadata, widthMark)
		width, _ = strconv.Atoi(digits)
	}
	return width
}

func countPartitions(ctx context.Context, client *kgo.Client, topic string) (partitions int, err error) {
	request := kmsg.NewPtrMetadataRequest()
	request.Topics = []kmsg.MetadataRequestTopic{{Topic: &topic}}
	reply, err := request.RequestWith(ctx, client)
	for i := 0; err == nil && i < len(reply.Topics); i++ {
		partitions, err = len(reply.Topics[i].Partitions), kerr.ErrorForCode(reply.Topics[i].ErrorCode)
	}
	return partitions, err
}
