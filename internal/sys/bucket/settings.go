package bucket

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"sbx/internal/base/problem"
)

// Settings are the variables of an environment that say how to reach S3. They hold secrets, and are never stored or logged.
type Settings map[string]string

// SettingsIn picks them out of NAME=VALUE entries.
func SettingsIn(env []string) Settings {
	s := Settings{}
	for _, entry := range env {
		if name, value, _ := strings.Cut(entry, "="); value != "" && (strings.HasPrefix(name, "AWS_") || name == "HOME") {
			s[name] = value
		}
	}
	return s
}

// Chosen reports whether they name credentials or a server. A region alone, which many shells export, does not.
func (s Settings) Chosen() bool {
	return cmp.Or(s["AWS_ACCESS_KEY_ID"], s["AWS_PROFILE"], s["AWS_SHARED_CREDENTIALS_FILE"], s["AWS_CONFIG_FILE"], s.Endpoint()) != ""
}

// Equal reports whether both lead to the same server as the same user.
func (s Settings) Equal(other Settings) bool { return maps.Equal(s, other) }

// Endpoint is the server that they name, if any.
func (s Settings) Endpoint() string { return cmp.Or(s["AWS_ENDPOINT_URL_S3"], s["AWS_ENDPOINT_URL"]) }

// options stand in for the process's own environment, which is all that the SDK reads by itself.
func (s Settings) options() ([]func(*config.LoadOptions) error, error) {
	file := func(variable, name string) []string {
		return []string{cmp.Or(s[variable], filepath.Join(cmp.Or(s["HOME"], "/nonexistent"), ".aws", name))}
	}
	options := []func(*config.LoadOptions) error{
		config.WithSharedConfigFiles(file("AWS_CONFIG_FILE", "config")), config.WithSharedCredentialsFiles(file("AWS_SHARED_CREDENTIALS_FILE", "credentials")),
		config.WithRegion(cmp.Or(s["AWS_REGION"], s["AWS_DEFAULT_REGION"])), config.WithDefaultRegion("us-east-1"), config.WithLogger(logging.Nop{}),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) {
			t.MaxIdleConnsPerHost, t.IdleConnTimeout = 32, 20*time.Second
		})),
	}
	switch id, secret := s["AWS_ACCESS_KEY_ID"], s["AWS_SECRET_ACCESS_KEY"]; {
	case (id == "") != (secret == ""):
		return nil, problem.New(problem.Invalid, "only one of AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY is set").Next("set both, or neither")
	case id != "":
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(id, secret, s["AWS_SESSION_TOKEN"])))
	case s["AWS_PROFILE"] != "":
		options = append(options, config.WithSharedConfigProfile(s["AWS_PROFILE"]))
	}
	if strings.EqualFold(s["AWS_EC2_METADATA_DISABLED"], "true") {
		options = append(options, config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	}
	if path := s["AWS_CA_BUNDLE"]; path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, problem.New(problem.Invalid, "AWS_CA_BUNDLE: %w", err).Next("give the absolute path of a PEM file")
		}
		options = append(options, config.WithCustomCABundle(bytes.NewReader(pem)))
	}
	return options, nil
}

// Open prepares for a bucket, and sends nothing to it. The server is usual unless the settings name one.
func Open(ctx context.Context, name string, s Settings, usual string) (*Bucket, error) {
	options, err := s.options()
	if err != nil {
		return nil, err
	}
	cfg, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, problem.New(problem.Invalid, "the settings for S3 cannot be read: %w", err).Next("check AWS_PROFILE and the files in ~/.aws")
	}
	endpoint := cmp.Or(s.Endpoint(), usual, profileEndpoint(ctx, cfg))
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" || u.User != nil || !slices.Contains([]string{"http", "https"}, u.Scheme)) {
		return nil, problem.New(problem.Invalid, "AWS_ENDPOINT_URL is not the address of a server").Next("write it like https://HOST:PORT, with no user or password")
	}
	// Asked here, or each request would wait for the whole chain of providers to fail.
	if _, err := cfg.Credentials.Retrieve(ctx); err != nil {
		return nil, problem.New(problem.Unavailable, "there are no credentials for S3: %w", err).Next("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE")
	}
	return &Bucket{name: name, Endpoint: endpoint, client: s3.NewFromConfig(cfg, func(o *s3.Options) {
		if o.BaseEndpoint = nil; endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = &endpoint, true
		}
		// The SDK's retries end with the headers of a reply. Those of [Bucket.try] cover its body too.
		o.Retryer, o.RetryMaxAttempts = aws.NopRetryer{}, 0
		// Many servers know only Content-MD5, and the caller has digests of its own.
		o.RequestChecksumCalculation, o.ResponseChecksumValidation = aws.RequestChecksumCalculationWhenRequired, aws.ResponseChecksumValidationWhenRequired
	})}, nil
}

func profileEndpoint(ctx context.Context, cfg aws.Config) string {
	for _, source := range cfg.ConfigSources {
		if profile, ok := source.(config.SharedConfig); ok {
			own, _, _ := profile.GetServiceBaseEndpoint(ctx, s3.ServiceID) // it reads only memory
			return cmp.Or(own, profile.BaseEndpoint)
		}
	}
	return ""
}
