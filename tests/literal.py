"""The networks as their papers define them: oracles for the optimized implementations, and benchmark baselines.

Each function uses the optimized network's parameters and none of its forward code.
"""

import math

import torch
from torch.nn import functional as F

LEAKY_RELU_SLOPE = 0.01
DTEN_STRIDES = (16, 8, 4)
UNLABELED = 255
CRF_SPATIAL_SIGMA = 6  # in pixels
CRF_INTENSITY_SIGMA = 0.1


def forward_conv_block(x, first_weight, remaining_layers):
    """Apply a U-Net block, given its first convolution's weight and the layers that follow that convolution."""
    convolve = F.conv2d if x.ndim == 4 else F.conv3d
    first_norm, _, dropout, second_conv, second_norm, _ = remaining_layers
    x = F.leaky_relu(first_norm(convolve(x, first_weight, padding="same")), LEAKY_RELU_SLOPE)
    x = F.dropout(x, dropout.p, dropout.training)
    return F.leaky_relu(second_norm(second_conv(x)), LEAKY_RELU_SLOPE)


def get_stride(weight):
    """Return the downsampling factors after a level with `weight`: 2 along the axes that it convolves, else 1."""
    return [min(kernel_length, 2) for kernel_length in weight.shape[2:]]


def forward_encoder(encoder, image):
    """Return a U-Net encoder's feature maps, finest first."""
    max_pool = F.max_pool2d if image.ndim == 4 else F.max_pool3d
    x = image
    feature_maps = []
    for first_conv, *remaining_layers in encoder.blocks:
        feature_maps.append(forward_conv_block(x, first_conv.weight, remaining_layers))
        x = max_pool(feature_maps[-1], get_stride(first_conv.weight), ceil_mode=True)
    return feature_maps


def forward_decoder(decoder, feature_maps):
    """Return a U-Net decoder's logits (B, classes, *spatial) for feature maps ordered finest first."""
    *skips, x = feature_maps
    mode = "bilinear" if x.ndim == 4 else "trilinear"
    for level in decoder.levels:
        x = F.interpolate(level.narrow(x), scale_factor=get_stride(level.weight), mode=mode, align_corners=True)
        x = forward_conv_block(torch.cat([skips.pop(), x], dim=1), level.weight, level.rest)
    return decoder.head(x)


def forward_unet(network, image):
    """Return the logits (B, classes, *spatial) of a `UNet`. The bottleneck's stride must divide the image's shape."""
    return forward_decoder(network.decoder, forward_encoder(network.encoder, image))


def resize_bilinear(x, spatial_shape):
    """Resize (B, C, H, W) to `spatial_shape`."""
    return F.interpolate(x, spatial_shape, mode="bilinear", align_corners=False)


def compute_pixel_centers(axis_length, reference_tensor):
    """Return the pixel centers (axis_length,) on [0, 1], with the dtype and device of `reference_tensor`."""
    return (torch.arange(axis_length).to(reference_tensor) + 0.5) / axis_length


def compute_positional_encoding(height, width, channel_count, reference_tensor):
    """Return the sinusoidal encoding (height * width, channel_count): the row's channels, then the column's."""
    axis_channel_count = channel_count // 2
    channel_indices = torch.arange(axis_channel_count, device=reference_tensor.device)
    divisors = 10000 ** (2 * (channel_indices // 2).to(reference_tensor) / axis_channel_count)

    def encode_axis(axis_length):
        angles = (compute_pixel_centers(axis_length, reference_tensor) * 2 * math.pi)[:, None] / divisors
        return torch.where(channel_indices % 2 == 0, angles.sin(), angles.cos())

    row_encoding = encode_axis(height)[:, None].expand(-1, width, -1)
    column_encoding = encode_axis(width)[None].expand(height, -1, -1)
    return torch.cat([row_encoding, column_encoding], dim=2).flatten(0, 1)


def compute_reference_points(height, width, reference_tensor):
    """Return each pixel's center (height * width, 2) as (x, y) on [0, 1]."""
    row_centers = compute_pixel_centers(height, reference_tensor)
    column_centers = compute_pixel_centers(width, reference_tensor)
    y, x = torch.meshgrid(row_centers, column_centers, indexing="ij")
    return torch.stack([x.flatten(), y.flatten()], dim=1)


def forward_deformable_attention(attention, queries, reference_points, tokens, level_shapes):
    """Attend from `queries` (B, Q, C) to `tokens` (B, T, C), the concatenated pixels of all levels."""
    batch_size, query_count, _ = queries.shape
    head_count = attention.heads
    sample_count = attention.levels * attention.points
    values = attention.value(tokens).view(batch_size, tokens.shape[1], head_count, -1)
    level_values = values.split([height * width for height, width in level_shapes], dim=1)
    offsets = attention.offsets(queries).view(batch_size, query_count, head_count, attention.levels, -1, 2)
    weights = attention.weights(queries).view(batch_size, query_count, head_count, sample_count).softmax(-1)

    samples = []
    for level, (height, width) in enumerate(level_shapes):
        normalized_offsets = offsets[:, :, :, level] / queries.new_tensor([width, height])
        locations = reference_points[None, :, None, None] + normalized_offsets
        sampling_grid = (2 * locations - 1).transpose(1, 2).flatten(0, 1)
        value_map = level_values[level].flatten(2).transpose(1, 2).reshape(batch_size * head_count, -1, height, width)
        samples.append(F.grid_sample(value_map, sampling_grid, align_corners=False))

    weights = weights.transpose(1, 2).reshape(batch_size * head_count, 1, query_count, sample_count)
    weighted_sum = (torch.stack(samples, dim=-2).flatten(-2) * weights).sum(-1)
    return attention.output(weighted_sum.view(batch_size, -1, query_count).transpose(1, 2))


def forward_dten(neck, features, image_shape):
    """Return the logits of a `DTEN` at a quarter of `image_shape`, for the backbone's last feature map."""
    level_shapes = [tuple(math.ceil(length / stride) for length in image_shape) for stride in DTEN_STRIDES]
    levels = [resize_bilinear(features, shape) for shape in level_shapes]
    projected_levels = [
        norm(F.conv2d(level, linear.weight[:, :, None, None], linear.bias))
        for level, linear, norm in zip(levels, neck.projections, neck.norms, strict=True)
    ]
    tokens = torch.cat([level.flatten(2).transpose(1, 2) for level in projected_levels], dim=1)
    level_encodings = [
        compute_positional_encoding(*shape, tokens.shape[2], features) + embedding
        for shape, embedding in zip(level_shapes, neck.level_embedding, strict=True)
    ]
    queries = tokens + torch.cat(level_encodings)
    reference_points = torch.cat([compute_reference_points(*shape, features) for shape in level_shapes])

    layer = neck.layer
    first_linear, _, _, second_linear = layer.feed_forward

    def apply_dropout(x):
        return F.dropout(x, layer.dropout.p, layer.training)

    attention_output = forward_deformable_attention(layer.attention, queries, reference_points, tokens, level_shapes)
    tokens = layer.norm1(tokens + apply_dropout(attention_output))
    hidden = apply_dropout(first_linear(tokens).relu())
    tokens = layer.norm2(tokens + apply_dropout(second_linear(hidden)))

    finest_shape = level_shapes[-1]
    x = tokens[:, -math.prod(finest_shape) :].transpose(1, 2).unflatten(2, finest_shape)
    for level, convolution, activation in zip(levels, neck.convolutions, neck.activations, strict=True):
        x = resize_bilinear(x, level.shape[2:]) + activation(convolution(level))
    return F.conv2d(x, neck.head.weight[:, :, None, None], neck.head.bias)


def forward_defseg_heads(network, image):
    """Return the foreground logit (B, 1, H, W) of a `DefSegNet`'s main head, and that of its auxiliary head."""
    backbone = network.backbone
    image_shape = image.shape[2:]
    features = backbone.model.forward_features((image - backbone.mean) / backbone.std)
    main_logit = resize_bilinear(forward_dten(network.neck, features, image_shape), image_shape)
    auxiliary_logit = resize_bilinear(network.auxiliary(features), image_shape)
    return main_logit, auxiliary_logit


def compute_weak_loss(logit, label, alpha=0.5):
    """Return WS-DefSegNet's L_weak for a foreground logit and a label, both (B, 1, H, W)."""
    is_foreground = label == 1
    is_labeled = label != UNLABELED
    losses = F.binary_cross_entropy_with_logits(logit, is_foreground.to(logit), reduction="none")
    return losses[is_labeled].mean() + alpha * losses.mean()


def forward_bayesian_unet(network, image):
    """Return probabilities, reconstruction, mean and log variance, with a full decoder pass for each latent sample."""
    *reconstruction_skips, reconstruction_bottleneck = forward_encoder(network.e1, image)
    *segmentation_skips, segmentation_bottleneck = forward_encoder(network.e2, image)
    channels_last = reconstruction_bottleneck.movedim(1, -1)
    mean = network.to_mean(channels_last.flatten(1))
    log_variance = network.to_log_variance(channels_last.flatten(1))

    reconstructions = []
    probabilities = []
    for noise in torch.randn(network.draws, *mean.shape, device=image.device):
        latent = mean + log_variance.exp().sqrt() * noise
        latent_map = network.from_latent(latent).view(channels_last.shape).movedim(-1, 1)
        reconstructions.append(forward_decoder(network.d1, [*reconstruction_skips, latent_map]).sigmoid())
        joint_bottleneck = torch.cat([latent_map, segmentation_bottleneck], dim=1)
        probabilities.append(forward_decoder(network.d2, [*segmentation_skips, joint_bottleneck]).softmax(1))
    return sum(probabilities) / network.draws, sum(reconstructions) / network.draws, mean, log_variance


def compute_gated_crf_loss(probabilities, image, radius=5):
    """Return the gated CRF loss, computed by unfolding the window of `radius` pixels around every pixel."""
    window_length = 2 * radius + 1
    offsets = torch.arange(-radius, radius + 1, device=probabilities.device)

    def unfold_windows(x):
        return F.unfold(x, window_length, padding=radius).view(*x.shape[:2], window_length**2, *x.shape[2:])

    spatial_kernel = (-(offsets[:, None] ** 2 + offsets**2) / (2 * CRF_SPATIAL_SIGMA**2)).exp().view(-1, 1, 1)
    squared_differences = (unfold_windows(image) - image[:, :, None]).square().sum(1)
    kernel = spatial_kernel * (-squared_differences / (2 * CRF_INTENSITY_SIGMA**2)).exp()
    inside_mask = unfold_windows(torch.ones_like(probabilities[:, :1]))[:, 0]
    is_neighbor = spatial_kernel < 1
    kernel = kernel * inside_mask * is_neighbor
    agreement = ((kernel[:, None] * unfold_windows(probabilities)).sum(2) * probabilities).sum()
    return (kernel.sum() - agreement) / probabilities[:, 0].numel()


def compute_gated_crf_loss_3d(probabilities, image, anisotropy, radius=5):
    """Return the gated CRF loss of volumes (B, C, D, H, W), from the kernel of all pairs of voxels."""
    indices = torch.cartesian_prod(*map(torch.arange, image.shape[2:]))
    slice_distances, row_distances, column_distances = (indices[:, None] - indices).abs().unbind(2)
    in_plane_distances = torch.maximum(row_distances, column_distances)
    is_in_window = (slice_distances == 0) & (in_plane_distances <= radius)
    is_in_line = (in_plane_distances == 0) & (slice_distances <= math.ceil(radius / anisotropy))
    is_neighbor = is_in_window ^ is_in_line  # only the voxel itself is in both

    squared_distances = (anisotropy * slice_distances) ** 2 + row_distances**2 + column_distances**2
    intensities = image.flatten(2)
    squared_differences = (intensities[..., None] - intensities[:, :, None]).square().sum(1)
    exponents = squared_distances / CRF_SPATIAL_SIGMA**2 + squared_differences / CRF_INTENSITY_SIGMA**2
    disagreement = 1 - probabilities.flatten(2).mT @ probabilities.flatten(2)
    return ((-exponents / 2).exp() * is_neighbor * disagreement).sum(2).mean()
