package gateway

import (
	"bufio"
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"gw/gateway/internal/wire"
	gwv1 "gw/proto/gw/v1"
)

func (s *adminServer) ListActions(request *gwv1.ListActionsRequest, stream grpc.ServerStreamingServer[gwv1.ListActionsResponse]) error {
	reply, size := new(gwv1.ListActionsResponse), 0
	err := s.g.log.Actions(stream.Context(), request, func(action *gwv1.LoggedAction) error {
		reply.Actions, size = append(reply.Actions, action), size+proto.Size(action)
		if size < wire.ChunkSize && !request.GetFollow() {
			return nil
		}
		full := reply
		reply, size = new(gwv1.ListActionsResponse), 0
		return stream.Send(full)
	})
	if err != nil || size == 0 {
		return err
	}
	return stream.Send(reply)
}

func (s *adminServer) GetCheckpoint(context.Context, *gwv1.GetCheckpointRequest) (*gwv1.GetCheckpointResponse, error) {
	text, _ := s.g.log.Checkpoint()
	return &gwv1.GetCheckpointResponse{Checkpoint: text}, nil
}

func (s *adminServer) Snapshot(_ *gwv1.SnapshotRequest, stream grpc.ServerStreamingServer[gwv1.SnapshotResponse]) error {
	chunks := bufio.NewWriterSize(snapshotSender{stream}, wire.ChunkSize)
	if err := s.g.log.Snapshot(chunks); err != nil {
		return err
	}
	return chunks.Flush()
}

type snapshotSender struct {
	stream grpc.ServerStreamingServer[gwv1.SnapshotResponse]
}

func (s snapshotSender) Write(chunk []byte) (int, error) {
	return len(chunk), s.stream.Send(&gwv1.SnapshotResponse{Chunk: chunk})
}

func (s *adminServer) RotateLog(context.Context, *gwv1.RotateLogRequest) (*gwv1.RotateLogResponse, error) {
	sealed, err := s.g.log.Rotate()
	return &gwv1.RotateLogResponse{Sealed: sealed}, err
}
