"""Which sound classifier should go on which device?"""
