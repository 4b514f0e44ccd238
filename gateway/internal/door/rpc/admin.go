package rpc

import (
	"context"

	"google.golang.org/grpc"

	gwv1 "gw/proto/gw/v1"
)

// adminService is the generated service, except that each call goes to the operations of its own caller.
func (d *door) adminService() *grpc.ServiceDesc {
	service := gwv1.AdminService_ServiceDesc
	service.Methods, service.Streams = nil, nil
	for _, method := range gwv1.AdminService_ServiceDesc.Methods {
		generated := method.Handler
		method.Handler = func(_ any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
			operations, err := d.operations(ctx)
			if err != nil {
				return nil, err
			}
			return generated(operations, ctx, decode, intercept)
		}
		service.Methods = append(service.Methods, method)
	}
	for _, stream := range gwv1.AdminService_ServiceDesc.Streams {
		generated := stream.Handler
		stream.Handler = func(_ any, call grpc.ServerStream) error {
			operations, err := d.operations(call.Context())
			if err != nil {
				return err
			}
			return generated(operations, call)
		}
		service.Streams = append(service.Streams, stream)
	}
	return &service
}

func (d *door) operations(ctx context.Context) (gwv1.AdminServiceServer, error) {
	method, _ := grpc.Method(ctx)
	return d.Admin.For(d.process(ctx), method)
}
