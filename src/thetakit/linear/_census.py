from thetakit.linear.encoder_stats import EncoderStats


class Census(EncoderStats):
    gaps = EncoderStats.missing_counts
