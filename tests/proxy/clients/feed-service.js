// What protoc would generate for `service Feed { rpc Watch(StringValue) returns (stream StringValue); }`.
import { create, createFileRegistry } from "@bufbuild/protobuf";
import { file_google_protobuf_wrappers as wrappers, FileDescriptorProtoSchema } from "@bufbuild/protobuf/wkt";

const TEXT = ".google.protobuf.StringValue";

const file = create(FileDescriptorProtoSchema, {
  name: "feed.proto",
  syntax: "proto3",
  dependency: [wrappers.proto.name],
  service: [{ name: "Feed", method: [{ name: "Watch", inputType: TEXT, outputType: TEXT, serverStreaming: true }] }],
});

export const Feed = createFileRegistry(file, () => wrappers).getService("Feed");
