package tests3

import (
	"bytes"
	"context"
	"errors"
	"io"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

func (s *Server) client() *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: &s.URL, UsePathStyle: true, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""),
		HTTPClient:  awshttp.NewBuildableClient().WithTimeout(20 * time.Second),
	})
}

func (s *Server) makeBucket() error {
	_, err := s.client().CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: new(Bucket)})
	if errors.As(err, new(*types.BucketAlreadyOwnedByYou)) || errors.As(err, new(*types.BucketAlreadyExists)) {
		return nil
	}
	return err
}

// Put, Get and Delete work on an object of [Bucket].
func (s *Server) Put(key string, data []byte) error {
	_, err := s.client().PutObject(context.Background(), &s3.PutObjectInput{Bucket: new(Bucket), Key: &key, Body: bytes.NewReader(data)})
	return err
}

func (s *Server) Get(key string) ([]byte, error) {
	out, err := s.client().GetObject(context.Background(), &s3.GetObjectInput{Bucket: new(Bucket), Key: &key})
	if err != nil {
		return nil, err
	}
	defer out.Body.Close()
	return io.ReadAll(out.Body)
}

func (s *Server) Delete(key string) error {
	_, err := s.client().DeleteObject(context.Background(), &s3.DeleteObjectInput{Bucket: new(Bucket), Key: &key})
	return err
}

// Sizes gives the size of each object whose key starts with prefix.
func (s *Server) Sizes(prefix string) (map[string]int64, error) {
	sizes := map[string]int64{}
	for pages := s3.NewListObjectsV2Paginator(s.client(), &s3.ListObjectsV2Input{Bucket: new(Bucket), Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(context.Background())
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			sizes[*object.Key] = *object.Size
		}
	}
	return sizes, nil
}
